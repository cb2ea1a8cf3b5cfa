"""Drawing primitives that know no task: thumbnails, heat maps, masks, charts and tables."""
