"""When to start from a pretrained network."""

from collections.abc import Callable, Sequence

from cnnctl.core.reporter import Reporter
from cnnctl.data.images.samples import ImageSurvey
from cnnctl.data.images.scales import fill_their_range
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, obtain_backbone
from cnnctl.tasks.base import Task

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
PHOTO_SIDE, MOST_PHOTOS = 100, 30_000
THUMBNAIL_SIDE, MOST_THUMBNAILS = 32, 5000


def choose_backbone(
    found: ImageSurvey, count: int, task: type[Task], reporter: Reporter
) -> Backbone | None:
    """The first backbone to try, if these images are too few to learn from alone."""
    side, is_colour = min(found.shape[:2]), found.shape[2] == 3
    are_photos = side >= PHOTO_SIDE and count <= MOST_PHOTOS
    are_thumbnails = side >= THUMBNAIL_SIDE and count <= MOST_THUMBNAILS and is_colour
    suits_task = {"always": True, "for photos": are_photos and is_colour}.get(task.takes_backbone)
    if not are_ordinary(found) or not suits_task or not (are_photos or are_thumbnails):
        return None
    return first_backbone(BACKBONES, reporter)


def are_ordinary(found: ImageSurvey) -> bool:
    """Other bands mean nothing to a backbone, and it would see a sliver of 16 bits as black."""
    is_colour = found.shape[2] == 3
    return not found.has_bands and (
        not found.levels or (is_colour and fill_their_range(found.levels))
    )


def first_backbone(names: Sequence[str], reporter: Reporter) -> Backbone | None:
    """Of those that can be had."""
    for name in names:
        if backbone := fetch(name, reporter):
            return backbone
    if files.find_here(SPARE, files.WEIGHTS) and (backbone := obtain_backbone(SPARE)):
        return backbone
    reporter.notice(
        "With no pretrained network, this one starts from nothing and will score far lower; "
        "run init again when online."
    )
    return None


def obtain_aloud(name: str, say: Callable[[str], None]) -> Backbone | None:
    """As `obtain_backbone`, but it tells of a download before the wait."""
    if not files.find_here(name, files.WEIGHTS):
        say(f"Downloading {name} from Hugging Face; later runs find it in the cache.")
    return obtain_backbone(name)


def fetch(name: str, reporter: Reporter) -> Backbone | None:
    """The backbone, if it is on this machine or can be downloaded."""
    loss = "pictures unlike everyday photos may score" if name == TUNED else "the model may score"
    failure = f"{name} cannot be downloaded, so is not tried; {loss} a few points lower."
    if failure in reporter.lines:  # asking again would wait again
        return None
    if not (backbone := obtain_aloud(name, reporter.notice)):
        reporter.notice(failure)
    return backbone
