"""Reading TIFF files: every band of every full-sized page, at its stored depth.

A band is a channel as stored. A stack is a series of equal pages, and a plane is a decoded stack.
"""

import logging
import math
from collections.abc import Callable
from typing import IO, Any, Literal

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from cnnctl.core.arrays import Array, Shape
from cnnctl.data.images.raster import MAX_MAGNITUDE, ExtraBand, Raster, upright
from cnnctl.data.scans.pictures import SOFTWARE

EXTRAS: dict[int, ExtraBand] = {
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
    EXTRASAMPLE.UNASSALPHA: "alpha",
}
GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
CMYK_BANDS = 4
TRUNCATED = "it is truncated; copy it again"
MAX_NARROW_BANDS = 16
"""A last axis of up to this length, if it is the shortest, holds bands and not columns."""
BYTES_AT_ONCE = 1 << 22

# tifffile logs odd metadata, which is only noise for our users.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Tiff:
    """An open TIFF file, of which only the headers have been read."""

    def __init__(self, file: IO[bytes], as_numbers: bool = False) -> None:
        """Read the headers. With `as_numbers`, grey is neither stretched to 8 bits nor inverted."""
        self._as_numbers = as_numbers
        # These flavours would open the other files that their metadata names.
        self._file = tifffile.TiffFile(file, is_ome=False, is_mmstack=False, is_ndtiff=False)
        if _lacks_pages(self._file):
            raise ValueError(TRUNCATED)
        self._stacks = full_sized(self._file.series)
        self._keyframes: list[TiffPage] = [stack.keyframe for stack in self._stacks]
        self._page = self._keyframes[0]
        # Tags are read when first asked for, and a piece may be asked for when the file is closed.
        self._colours = [page.colormap for page in self._keyframes]
        profile = self._page.tags.valueof("InterColorProfile")
        self._profile = profile if isinstance(profile, bytes) else None
        self._is_scan = self._page.software == SOFTWARE
        self.no_data = _no_data(self._page)
        orientation = self._page.tags.valueof("Orientation", 1)
        self.orientation = int(orientation) if orientation in range(1, 9) else 1
        self.size = _size(self._stacks[0])
        self._area = math.prod(self.size)
        self._samples = sum(stack.size for stack in self._stacks) // self._area
        self._is_one_page = self._samples == self._page.samplesperpixel

    @property
    def pixels(self) -> int:
        """The pixels that count against the limit: a page of colour once, or else each band."""
        is_colour = self._is_one_page and self._page.photometric not in GREYS
        layers = 1 if is_colour and self._samples <= CMYK_BANDS else self._samples
        return max(self._area * layers, math.prod(self._page.chunks) // CMYK_BANDS)

    @property
    def needs_libtiff(self) -> bool:
        """Whether it has one of the old colour codings that tifffile leaves undone."""
        page = self._page
        is_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == 1
        is_raw_colour = page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg
        is_lab = page.photometric == PHOTOMETRIC.CIELAB
        return self._is_one_page and (is_raw_colour or is_lab)

    @property
    def has_palette(self) -> bool:
        is_shallow = self._is_one_page and self._page.bitspersample <= 8
        return is_shallow and self._page.photometric == PHOTOMETRIC.PALETTE

    def read(self) -> Raster | Image.Image:
        """Decode the whole picture and turn it upright."""
        return self.picture([upright(plane, self.orientation) for plane in self.planes()])

    def planes(self, allocate: Callable[[Shape, Any], Array] = np.empty) -> list[Array]:
        """Decode each stack of pages as [height, width, ...], into arrays from `allocate`."""
        return [self._plane(stack, allocate) for stack in self._stacks]

    def picture(self, planes: list[Array]) -> Raster | Image.Image:
        """Make a picture of the planes, or of the same piece of each. Gaps are not filled."""
        page = self._page
        if self._as_numbers and page.photometric in GREYS and self._samples == 1:
            return Raster(planes[0].reshape(*planes[0].shape[:2], 1), 1, no_data=self.no_data)
        stacks = list(map(_values, planes, self._keyframes, self._colours))
        values = stacks[0] if len(stacks) == 1 else np.concatenate(stacks, axis=2)
        if page.photometric == PHOTOMETRIC.SEPARATED and self._samples == CMYK_BANDS:
            return _cmyk_image(values, page, self._profile)
        shown = 1 if page.photometric in GREYS else 3
        extra = EXTRAS.get(page.extrasamples[0], "unnamed") if page.extrasamples else "unnamed"
        is_bands = not self._is_one_page or page.photometric == PHOTOMETRIC.SEPARATED
        if is_bands or (shown == 1 and values.shape[2] > 1 + (extra != "unnamed")):
            shown = 0
        if values.shape[2] == 1:  # A camera's colour mosaic is one band too.
            shown = 1
        bits = page.bitspersample
        white = 2**bits - 1 if values.dtype.kind == "u" and 8 < bits < 16 else None
        return Raster(
            values,
            shown,
            extra,
            white,
            no_data=self.no_data,
            profile=self._profile,
            is_scan=self._is_scan,
        )

    def _plane(self, stack: TiffPageSeries, allocate: Callable[[Shape, Any], Array]) -> Array:
        page = stack.keyframe
        end = self._file.filehandle.size
        for each in stack:
            if each is None or np.add(each.dataoffsets, each.databytecounts).max() > end:
                raise ValueError(TRUNCATED)
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise ValueError("its values are not plain real numbers")
        out = allocate(stack.shape, page.dtype)
        values = stack.asarray(out=out, maxworkers=1, buffersize=BYTES_AT_ONCE)
        return np.moveaxis(values, picture_axes(stack), (0, 1))


def _values(values: Array, page: TiffPage, colormap: Array | None) -> Array:
    """Return a plane as [height, width, bands], with any palette applied and black as 0."""
    values = values.reshape(*values.shape[:2], -1)
    if page.photometric == PHOTOMETRIC.PALETTE and colormap is not None:
        colours = colormap.T >> (8 if colormap.max() > 255 else 0)
        values = colours.astype(np.uint8)[values.astype(np.uint16)]
        return values.reshape(*values.shape[:2], -1)
    white = 2**page.bitspersample - 1
    if values.dtype.kind in "bu" and white < 255:
        values, white = np.rint(values * np.float32(255 / white)).astype(np.uint8), 255
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        greys = values[..., :1] if page.extrasamples else values
        greys[:] = _inverted(greys, white)
    return values


def _no_data(page: TiffPage) -> float | None:
    """Return GDAL's value for no data. tifffile's `nodata` is 0 if it does not fit the dtype."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA").replace(",", "."))
    except (AttributeError, ValueError):
        return None
    return value if abs(value) <= MAX_MAGNITUDE else None  # NaN and huge values are always gaps.


def _lacks_pages(file: tifffile.TiffFile) -> bool:
    """Return whether the last page points to one beyond the end, which tifffile only logs."""
    handle = file.filehandle
    place = file.pages.next_page_offset
    if place is None:
        return False
    handle.seek(place)
    order: Literal["little", "big"] = "little" if file.byteorder == "<" else "big"
    return int.from_bytes(handle.read(file.tiff.offsetsize), order) >= handle.size


def full_sized(stacks: list[TiffPageSeries]) -> list[TiffPageSeries]:
    """Return all stacks but thumbnails, pyramid levels and transparency masks."""
    pictures = [stack for stack in stacks if stack.size and not stack.keyframe.is_mask]
    pictures = [stack for stack in pictures if not stack.keyframe.is_reduced] or pictures
    if not pictures:
        raise ValueError("it holds no picture")
    size = max(map(_size, pictures), key=math.prod)
    if any(
        _size(each) != size and math.prod(_size(each)) > math.prod(size) / 2 for each in pictures
    ):
        raise ValueError("its pages differ in size, so they are not channels; save each by itself")
    return [stack for stack in pictures if _size(stack) == size]


def picture_axes(stack: TiffPageSeries) -> tuple[int, int]:
    """Return the positions of height and width among a stack's axes."""
    if stack.kind == "shaped" and stack.axes == "QYX":
        # tifffile saves an array of [height, width, bands] as a page for each line.
        first, middle, last = stack.shape
        if first == middle != last or (last <= MAX_NARROW_BANDS and last < min(first, middle)):
            return 0, 1
    return stack.axes.index("Y"), stack.axes.index("X")


def _size(stack: TiffPageSeries) -> tuple[int, int]:
    down, across = picture_axes(stack)
    return stack.shape[down], stack.shape[across]


def _inverted(values: Array, white: int) -> Any:
    if values.dtype.kind == "f":
        return 1 - values
    return white - values if values.dtype.kind == "u" else ~values


def _cmyk_image(values: Array, page: TiffPage, profile: bytes | None) -> Image.Image:
    if values.dtype.kind != "u":
        raise ValueError("its inks are not whole numbers; save it as RGB")
    shallow = (values >> max(0, page.bitspersample - 8)).astype(np.uint8)
    image = Image.frombytes("CMYK", (values.shape[1], values.shape[0]), shallow.tobytes())
    image.info["icc_profile"] = profile
    return image
