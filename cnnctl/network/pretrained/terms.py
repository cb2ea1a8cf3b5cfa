"""The terms under which pretrained weights may be used, which a trained model inherits."""

import re

JOINED_BY = " + "
IMAGENET = "trained on ImageNet, so timm advises assuming ImageNet's non-commercial terms"
KNOWN_TERMS = {
    r"facebook/dinov2-(small|base|large)": "Apache 2.0, which allows commercial use",
    r"timm/(convnext_tiny\.in12k_ft|(efficientnet_b0|mobilenetv2_100|mobilenetv3_large_100)\.ra"
    r"|resnet18\.a1)_in1k": f"Apache 2.0 on its model card, but {IMAGENET}",
    r"timm/.+": f"the licence on its model card; {IMAGENET}",
}
"""The terms by a pattern of the name on Hugging Face. The first that matches applies."""
UNKNOWN = "not known to cnnctl; see the licence that came with its weights"


def backbone_terms(title: str | None) -> dict[str, str]:
    """Return the terms of each backbone that a `Backbone.title` names."""
    return {name: _terms(name) for name in title.split(JOINED_BY)} if title else {}


def _terms(name: str) -> str:
    return next((text for key, text in KNOWN_TERMS.items() if re.fullmatch(key, name)), UNKNOWN)
