"""What the tasks that look at whole pictures in tiles share."""
