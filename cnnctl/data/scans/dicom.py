"""Reading DICOM files through pydicom."""

import warnings
from typing import IO, Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from cnnctl.core.arrays import Array
from cnnctl.data.scans.volume import Volume

LPS_TO_RAS = np.diag([-1, -1, 1, 1])
"""DICOM's axes point left and backwards, and NIfTI's the other way."""
SEGMENTATIONS = (uid.SegmentationStorage, uid.RTStructureSetStorage)

warnings.filterwarnings("ignore", module=r"pydicom\.")  # Its warnings quote the header's values.


class Dicom(Volume):
    """One DICOM file, whose frames are its slices."""

    def __init__(self, file: str | IO[bytes]) -> None:
        self._data: Any = pydicom.dcmread(file, defer_size="16 KB", force=True)
        data = self._data
        if data.get("SOPClassUID") in SEGMENTATIONS:
            raise ValueError("it is a DICOM SEG or RTSTRUCT; convert it to a NIfTI mask")
        if "Rows" not in data:
            raise ValueError("it is no DICOM file with a picture")
        self.count = int(data.get("NumberOfFrames") or 1)
        self.size = (int(data.Rows), int(data.Columns))
        self.channels = int(data.get("SamplesPerPixel") or 1)
        self.affine = _affine(data) if self.count == 1 else None
        self.identities = (
            str(data.get("PatientID") or data.get("PatientName") or ""),
            str(data.get("StudyInstanceUID") or ""),
            str(data.get("SeriesInstanceUID") or ""),
        )
        pixels = data.get_item("PixelData", keep_deferred=True)
        self.pixels_start = getattr(pixels, "value_tell", 0)

    def read(self) -> Array:
        data = self._data
        if "TransferSyntaxUID" not in data.file_meta:
            data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        syntax = data.file_meta.TransferSyntaxUID
        try:
            stored = pixel_array(data)
        except (RuntimeError, NotImplementedError) as error:
            message = f"its pixels, stored as {syntax.name}, do not decode; save it uncompressed"
            raise ValueError(message) from error
        if data.PhotometricInterpretation == "PALETTE COLOR":
            colours = apply_color_lut(stored, data)[..., :3]
            stored = (colours >> 8 * (colours.itemsize - 1)).astype(np.uint8)
        values: Array = stored.reshape(self.count, *self.size, -1)
        if data.PhotometricInterpretation == "MONOCHROME1":
            values = -1 - values if data.PixelRepresentation else 2**data.BitsStored - 1 - values
        slopes, intercepts = np.array([_rescale(data, frame) for frame in range(self.count)]).T
        if (slopes == 1).all() and not intercepts.any():
            return values
        return np.asarray((values.T * slopes + intercepts).T, np.float32)


def _rescale(data: Any, frame: int) -> tuple[float, float]:
    """Return a frame's slope and intercept. An enhanced file has them in functional groups."""
    groups = [
        *data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
        *data.get("SharedFunctionalGroupsSequence", []),
    ]
    items = (item for group in groups for item in group.get("PixelValueTransformationSequence", []))
    item = next(items, data)
    return float(item.get("RescaleSlope") or 1), float(item.get("RescaleIntercept") or 0)


def _affine(data: Any) -> Array | None:
    """Return the geometry of a single slice, taken as 1 mm thick (DICOM PS3.3, C.7.6.2.1.1)."""
    names = ("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing")
    if not all(data.get(name) for name in names):
        return None
    cosines, position, spacing = (np.array(data.get(name), float) for name in names)
    across, down = cosines[:3], cosines[3:]
    affine = np.eye(4)
    affine[:3] = np.c_[np.cross(across, down), down * spacing[0], across * spacing[1], position]
    return np.asarray(LPS_TO_RAS @ affine)


# pydicom decodes these syntaxes only through plugins. This module is one, built on imagecodecs.
DECODER_DEPENDENCIES = dict.fromkeys(
    (
        *(uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit),
        *(uid.JPEGLSLossless, uid.JPEGLSNearLossless),
    ),
    ("imagecodecs",),
)


def is_available(syntax: str) -> bool:
    """Tell pydicom whether `decode_frame` reads a transfer syntax."""
    return syntax in DECODER_DEPENDENCIES


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """Decode one compressed frame for pydicom, leaving its colours as they are stored."""
    from imagecodecs import jpeg8_decode, jpegls_decode

    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = jpegls_decode(frame)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    runner.set_options(bits_allocated=8 * values.itemsize, planar_configuration=0)
    return bytes(values.tobytes())


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("cnnctl", (__name__, "decode_frame"))
