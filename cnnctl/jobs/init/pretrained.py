"""When to start from a pretrained network."""

from cnnctl.data.config import Task
from cnnctl.data.conversion.images import ImageSurvey
from cnnctl.data.conversion.scales import fill_their_range
from cnnctl.model.pretrained import files
from cnnctl.model.pretrained.trunk import Trunk, obtain_trunk
from cnnctl.training.observer import Observer

TRUNK = "timm/resnet18.a1_in1k"
PHOTO_SIDE, MOST_PHOTOS = 100, 30_000
THUMBNAIL_SIDE, MOST_THUMBNAILS = 32, 5000


def choose_trunk(found: ImageSurvey, count: int, task: Task, observer: Observer) -> Trunk | None:
    """The trunk for these images, if they are too few to learn from alone and it can be had."""
    side, is_colour = min(found.shape[:2]), found.shape[2] == 3
    are_photos = side >= PHOTO_SIDE and count <= MOST_PHOTOS
    are_thumbnails = side >= THUMBNAIL_SIDE and count <= MOST_THUMBNAILS and is_colour
    suits_task = task != "autoencoder" and (task != "regression" or (are_photos and is_colour))
    # Other bands mean nothing to the trunk, and it would see a sliver of 16 bits as black.
    are_ordinary = not found.has_bands and (
        not found.levels or (is_colour and fill_their_range(found.levels))
    )
    if not are_ordinary or not suits_task or not (are_photos or are_thumbnails):
        return None
    if not files.find_here(TRUNK, files.WEIGHTS):
        observer.notice(f"Downloading {TRUNK} from Hugging Face; later runs find it in the cache.")
    trunk = obtain_trunk(TRUNK)
    if trunk is None:
        observer.notice(
            f"{TRUNK} cannot be downloaded, so the network starts from nothing and will score "
            "lower; run init again when online."
        )
    return trunk
