"""When to start from a pretrained network."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.scales import fill_their_range
from cnnctl.data.images.survey import ImageSurvey
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.init.draft import Draft
from cnnctl.network.config import NetworkConfig
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, obtain_backbone, open_backbone

BACKBONES = (
    "timm/efficientnet_b0.ra_in1k",
    "facebook/dinov2-small",
    "timm/convnext_tiny.in12k_ft_in1k",
)
"""Tried frozen, in this order. The first is cheap enough for any set."""
FOR_PATCHES = (BACKBONES[1], BACKBONES[0], BACKBONES[2])
"""For anomaly detection, which takes the first that can be had."""
TUNED = "timm/mobilenetv3_large_100.ra_in1k"
SPARE = "timm/resnet18.a1_in1k"
"""For a machine that is offline and has no other."""
OPTION = "--backbone"
PHOTO_SIDE, MAX_PHOTOS = 100, 30_000
THUMBNAIL_SIDE, MAX_THUMBNAILS = 32, 5000


def open_named(names: Sequence[str], reporter: Reporter) -> tuple[Backbone, ...]:
    """The backbones that `--backbone` names. No other takes the place of one that cannot be had."""
    backbones = {}
    for typed in names:
        if not typed:
            raise InputError("is empty; name a model on Hugging Face, or a folder", place=OPTION)
        config = NetworkConfig.model_validate({"pretrained": typed})
        name = str(config.resolved(Path()).pretrained)
        try:
            backbones[name] = open_backbone(name)
            _announce_download(name, reporter.notice)
            files.find(name, files.WEIGHTS)
        except InputError as error:
            error.place = OPTION if error.place == files.PLACE else error.place
            raise
    return tuple(backbones.values())


def require_pictures(draft: Draft, form: Preprocessing, stated: Shape | None) -> None:
    """Refuse `--backbone` where no pretrained network can apply."""
    are_pictures = form.input_shape[2:] in ((1,), (3,)) and form.white == 255 and not form.bands
    faults = {
        f"the task {draft.task} uses no pretrained network": draft.kind.takes_backbone == "never",
        "a pretrained network takes only grey or colour pictures of 8 bits": not are_pictures,
        "a pretrained network takes an --input of 3 channels": stated and stated[2:] != (3,),
    }
    for reason, is_faulty in faults.items():
        if is_faulty:
            raise InputError(f"cannot apply, since {reason}; leave it out", place=OPTION)


def choose_backbone(draft: Draft, found: ImageSurvey, count: int) -> Backbone | None:
    """The first backbone to try, if these images are too few to learn from alone."""
    side, is_colour = min(found.shape[:2]), found.shape[2] == 3
    are_photos = side >= PHOTO_SIDE and count <= MAX_PHOTOS
    are_thumbnails = side >= THUMBNAIL_SIDE and count <= MAX_THUMBNAILS and is_colour
    suits_task = {"always": True, "for photos": are_photos and is_colour}.get(
        draft.kind.takes_backbone
    )
    if not are_ordinary(found) or not suits_task or not (are_photos or are_thumbnails):
        return None
    return first_backbone(draft, BACKBONES)


def are_ordinary(found: ImageSurvey) -> bool:
    """Other bands mean nothing to a backbone, and it would see a sliver of 16 bits as black."""
    is_colour = found.shape[2] == 3
    return not found.has_bands and (
        not found.levels or (is_colour and fill_their_range(found.levels))
    )


def first_backbone(draft: Draft, names: Sequence[str]) -> Backbone | None:
    """The first that the user named, or else the first of `names` that can be had."""
    if draft.named_backbones:
        return draft.named_backbones[0]
    for name in names:
        if backbone := fetch(draft, name):
            return backbone
    if files.find_here(SPARE, files.WEIGHTS) and (backbone := obtain_backbone(SPARE)):
        return backbone
    draft.reporter.notice(
        "With no pretrained network, this one starts from nothing and will score far lower; "
        "run init again when online."
    )
    return None


def obtain_aloud(name: str, say: Callable[[str], None]) -> Backbone | None:
    """As `obtain_backbone`, but it tells of a download before the wait."""
    _announce_download(name, say)
    return obtain_backbone(name)


def _announce_download(name: str, say: Callable[[str], None]) -> None:
    if not Path(name).is_absolute() and not files.find_here(name, files.WEIGHTS):
        say(f"Downloading {name} from Hugging Face; later runs find it in the cache.")


def fetch(draft: Draft, name: str) -> Backbone | None:
    """The backbone, if `--backbone` allows it, and it is on this machine or can be downloaded."""
    if draft.named_backbones:
        return next((each for each in draft.named_backbones if each.name == name), None)
    reporter = draft.reporter
    loss = "pictures unlike everyday photos may score" if name == TUNED else "the model may score"
    failure = f"{name} cannot be downloaded, so is not tried; {loss} a few points lower."
    if failure in reporter.lines:  # asking again would wait again
        return None
    if not (backbone := obtain_aloud(name, reporter.notice)):
        reporter.notice(failure)
    return backbone
