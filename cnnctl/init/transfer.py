"""The recipe for pictures behind a pretrained backbone."""

from cnnctl.data.loading import Dataset
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import Recipe, settings
from cnnctl.network.pretrained.backbone import Backbone

FOR_HEADS = Recipe(300, 0.01, 0.1)


def choose(draft: Draft, backbone: Backbone, dataset: Dataset) -> None:
    """Without augmentation, so that the frozen backbone runs once for each picture."""
    draft.network = {"pretrained": backbone.name, "freeze": True}
    draft.explain(
        "network", f"a new last layer on the pretrained {backbone.name}, which stays frozen"
    )
    draft.training = settings(FOR_HEADS, len(dataset.train), cost=1) | draft.training
    draft.explain("training", f"{draft.training['epochs']} epochs of AdamW on a cosine schedule")
