"""Which pretrained networks look at the pictures, and at what size.

That goes by the number of pictures and not by the clock, so an audit can be repeated.
"""

import math
from typing import NamedTuple

from cnnctl.core.reporter import Reporter
from cnnctl.init.pretrained import BACKBONES, PHOTO_SIDE, SPARE, obtain_aloud
from cnnctl.network.pretrained import files
from cnnctl.network.pretrained.backbone import Backbone, obtain_backbone

SIDE, LARGEST_ZOOM = 224, 4
MAX_FOR_PATCHES, MAX_FOR_TWO = 2500, 100_000


class Budget(NamedTuple):
    at_full_side: int
    """More pictures than this get fewer pixels, so that the time stays put."""
    smallest_side: int
    step: int
    """Its stride or patch."""


CHEAP, FOR_PHOTOS, FOR_FEW_PIXELS = BACKBONES
BUDGETS = {
    CHEAP: Budget(10_000, 96, 32),
    FOR_PHOTOS: Budget(1200, 112, 14),
    FOR_FEW_PIXELS: Budget(1700, 64, 32),
}


class Viewer(NamedTuple):
    backbone: Backbone
    side: int


def photo_side(count: int) -> int:
    """To decode photos at."""
    return _side(CHEAP, count, SIDE)


def choose_viewers(count: int, side: int, own: str | None, reporter: Reporter) -> list[Viewer]:
    """For pictures of this side. Offline, others that are here, first the config's `own`."""
    second = FOR_PHOTOS if side >= PHOTO_SIDE and count <= MAX_FOR_PATCHES else FOR_FEW_PIXELS
    wanted = [CHEAP, second] if count <= MAX_FOR_TWO else [CHEAP]
    found: dict[str, Backbone] = {}
    for name in wanted:
        if not (backbone := obtain_aloud(name, reporter.status)):
            reporter.notice(f"{name} cannot be downloaded, so fewer faults may be found.")
            break  # asking for another would wait again
        found[name] = backbone
    for name in filter(None, (own, *wanted, *BACKBONES, SPARE)):
        is_needed = len(found) < len(wanted) and name not in found
        if is_needed and files.find_here(name, files.WEIGHTS) and (spare := obtain_backbone(name)):
            found[name] = spare
    return [
        Viewer(backbone, min(backbone.input_shape[0], _side(name, count, side)))
        for name, backbone in found.items()
    ]


def _side(name: str, count: int, side: int) -> int:
    at_full_side, smallest, step = BUDGETS.get(name, BUDGETS[FOR_FEW_PIXELS])
    wanted = min(SIDE, SIDE * math.sqrt(at_full_side / count), LARGEST_ZOOM * side)
    return max(smallest, step * int(wanted / step))
