"""The pretrained networks that `cnnctl init` may start from, and which pictures suit them."""

from collections.abc import Sequence
from pathlib import Path

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.image_sets import ImageSurvey
from cnnctl.data.images.scales import fill_their_range
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.network.config import NetworkConfig
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, open_backbone

EFFICIENTNET = "timm/efficientnet_b0.ra_in1k"
DINOV2 = "facebook/dinov2-small"
CONVNEXT = "timm/convnext_tiny.in12k_ft_in1k"
BACKBONES = (EFFICIENTNET, DINOV2, CONVNEXT)
"""These are tried frozen, in this order. The first is cheap enough for any data set."""
LARGE = "facebook/dinov2-base"
"""This one is downloaded and tried only if the others leave much to gain."""
OPTION = "--backbone"
NO_BACKBONE = "none"
PHOTO_SIDE = 100
"""Pictures count as photos from this many pixels a side."""
THUMBNAIL_SIDE = 32
"""Smaller pictures gain nothing from a backbone."""
CONVOLUTIONAL_STAGES = 6
TRANSFORMER_STAGES = 4


class BackboneOption:
    """The backbones that the user allows: the usual ones, only those named, or none."""

    def __init__(self, names: Sequence[str], reporter: Reporter) -> None:
        self._reporter = reporter
        self.allows_any = NO_BACKBONE not in names
        if not self.allows_any and len(set(names)) > 1:
            raise InputError(f"names both {NO_BACKBONE} and a network; give one", place=OPTION)
        paths = dict.fromkeys(map(_resolved, names)) if self.allows_any else {}
        self.named = [download(path, reporter) for path in paths]

    def available(self, usual: Sequence[str]) -> list[Backbone]:
        """Return the named backbones, or else those of the `usual` ones that can be had.

        If none of the usual ones can, this stops with the reason, since a model that silently
        went without a backbone would be far worse. Only a user who chose to work offline goes on.
        """
        if self.named or not self.allows_any:
            return self.named
        found = []
        failure = None
        for name in usual:
            # A second download would only wait to fail in the same way.
            if not failure or files.find_here(name, files.WEIGHTS):
                try:
                    found.append(download(name, self._reporter))
                except InputError as error:
                    failure = error
        if failure and not found and not files.is_offline():
            failure.message += f", or give {OPTION} {NO_BACKBONE} for a model that may score lower"
            raise failure
        if failure:
            self._reporter.notice(f"Only the networks at hand are tried, since {failure.message}.")
        return found

    def large(self) -> list[Backbone]:
        """Return the large backbone, if the user named none and it can be had."""
        try:
            return [] if self.named else [download(LARGE, self._reporter)]
        except InputError as error:
            self._reporter.notice(f"{LARGE} is not tried, since {error.message}.")
            return []


def _resolved(name: str) -> str:
    """Return a name on Hugging Face as it is, and a folder's as an absolute path."""
    if not name:
        raise InputError("is empty; name a model on Hugging Face, or a folder", place=OPTION)
    return str(NetworkConfig.model_validate({"pretrained": name}).resolved(Path()).pretrained)


def download(name: str, reporter: Reporter) -> Backbone:
    """Return a backbone with its weights on this machine, or raise an error that says why not."""
    try:
        backbone = open_backbone(name)
        if not Path(name).is_absolute() and not files.find_here(name, files.WEIGHTS):
            reporter.notice(f"Downloading {name} from Hugging Face; later runs find it cached.")
        files.find(name, files.WEIGHTS)
    except InputError as error:
        if error.place == files.PLACE:
            error.place = OPTION
        raise
    return backbone


def cannot_apply(reason: str) -> InputError:
    """Return the refusal of a named backbone."""
    return InputError(f"cannot apply, since {reason}; leave it out", place=OPTION)


def has_8_bits(preprocessing: Preprocessing) -> bool:
    """Return whether the samples are ordinary pixels from 0 to 255, which backbones know."""
    return preprocessing.white == 255 and not preprocessing.bands


def require_pictures(preprocessing: Preprocessing, stated_shape: Shape | None) -> None:
    """Refuse a named backbone for samples that no pretrained network can take."""
    if preprocessing.input_shape[2:] not in ((1,), (3,)) or not has_8_bits(preprocessing):
        raise cannot_apply("a pretrained network takes only grey or colour pictures of 8 bits")
    if stated_shape and stated_shape[2:] != (3,):
        raise cannot_apply("a pretrained network takes an --input of 3 channels")


def are_ordinary(found: ImageSurvey) -> bool:
    """Return whether a backbone can make sense of these pictures.

    Other bands mean nothing to it, and it would see a sliver of the 16-bit range as black.
    """
    is_colour = found.shape[2] == 3
    return not found.has_bands and (
        not found.levels or (is_colour and fill_their_range(found.levels))
    )


def useful_stages(backbone: Backbone) -> list[str]:
    """Return the stages to take features from. Early ones help with pictures of textures."""
    stages = [stage for stage in backbone.architecture.stages if stage != "stem"]
    if not backbone.architecture.token_norm:
        return stages[-CONVOLUTIONAL_STAGES:]
    step = max(1, len(stages) // TRANSFORMER_STAGES)
    last_first = stages[::-step][:TRANSFORMER_STAGES]
    return last_first[::-1]


def all_poolings(backbone: Backbone) -> list[str]:
    """Return the ways to pool one of this backbone's stages. The last gives most features."""
    return [*(["token"] if backbone.architecture.token_norm else []), "mean", "max", "grid"]
