"""Masks drawn over their pictures."""

from collections.abc import Callable

from PIL import Image

from cnnctl.core.arrays import Array
from cnnctl.data.masks.mask import resized_mask
from cnnctl.data.splits.split import Split
from cnnctl.figures.heat_maps import original
from cnnctl.figures.masks import tinted
from cnnctl.figures.thumbnails import Thumbnail, as_thumbnail
from cnnctl.program.primitives import VOID
from cnnctl.tasks.segmentation.targets import masks_of

SIDE = 400
WRONG = (255, 30, 30)


def overlays(
    part: Split, position: int, classes: int, segment: Callable[[str], Array]
) -> list[Thumbnail]:
    """The picture under its true mask, under the model's, and with the wrong pixels marked."""
    row = int(part.rows[position])
    path = str(part.all_names[row])
    picture = original(path)
    picture.thumbnail((SIDE, SIDE))
    true, chosen = (
        resized_mask(mask, picture.size[::-1])
        for mask in (masks_of(part).read(position), segment(path))
    )
    masked = [tinted(picture, mask, classes) for mask in (true, chosen)]
    picture.paste(WRONG, mask=Image.fromarray((true != chosen) & (true != VOID)))
    return [as_thumbnail(each) for each in (*masked, picture)]
