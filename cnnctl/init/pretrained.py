"""When to start from a pretrained network."""

from cnnctl.core.reporter import Reporter
from cnnctl.data.images.samples import ImageSurvey
from cnnctl.data.images.scales import fill_their_range
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, obtain_backbone
from cnnctl.tasks.base import Task

BACKBONE = "timm/resnet18.a1_in1k"
PHOTO_SIDE, MOST_PHOTOS = 100, 30_000
THUMBNAIL_SIDE, MOST_THUMBNAILS = 32, 5000


def choose_backbone(
    found: ImageSurvey, count: int, task: type[Task], reporter: Reporter
) -> Backbone | None:
    """The backbone for these images, if they are too few to learn from alone and it can be had."""
    side, is_colour = min(found.shape[:2]), found.shape[2] == 3
    are_photos = side >= PHOTO_SIDE and count <= MOST_PHOTOS
    are_thumbnails = side >= THUMBNAIL_SIDE and count <= MOST_THUMBNAILS and is_colour
    suits_task = {"always": True, "for photos": are_photos and is_colour}.get(task.takes_backbone)
    # Other bands mean nothing to the backbone, and it would see a sliver of 16 bits as black.
    are_ordinary = not found.has_bands and (
        not found.levels or (is_colour and fill_their_range(found.levels))
    )
    if not are_ordinary or not suits_task or not (are_photos or are_thumbnails):
        return None
    if not files.find_here(BACKBONE, files.WEIGHTS):
        reporter.notice(
            f"Downloading {BACKBONE} from Hugging Face; later runs find it in the cache."
        )
    backbone = obtain_backbone(BACKBONE)
    if backbone is None:
        reporter.notice(
            f"{BACKBONE} cannot be downloaded, so the network starts from nothing and will score "
            "lower; run init again when online."
        )
    return backbone
