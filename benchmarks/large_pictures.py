"""Peak resident memory of reading 100 megapixels in bands, and writing their mask. Runs on Linux.

python -m benchmarks.large_pictures [NAME ...]   # needs 2 GB of memory and of temporary files
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from cnnctl.data.images.picture_files import read_header
from cnnctl.data.images.pictures import PictureRule
from cnnctl.data.images.rows import PictureRows
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.writing import write_mask_bands

SIDE, TILE, BAND = 10_000, 500, 256
SIDEWAYS = Image.Exif()
SIDEWAYS[274] = 6
WRITERS = {
    "plain.jpg": lambda path, pixels: Image.fromarray(pixels).save(path),
    "sideways.jpg": lambda path, pixels: Image.fromarray(pixels).save(path, exif=SIDEWAYS),
    "progressive.jpg": lambda path, pixels: Image.fromarray(pixels).save(path, progressive=True),
    "plain.png": lambda path, pixels: Image.fromarray(pixels).save(path, compress_level=1),
    "plain.tif": tifffile.imwrite,
    "tiled.tif": lambda path, pixels: tifffile.imwrite(
        path, pixels, tile=(256, 256), compression="zlib", compressionargs={"level": 1}
    ),
    "deep.tif": lambda path, pixels: tifffile.imwrite(path, pixels[..., 0] * np.uint16(200)),
    "one-strip.tif": lambda path, pixels: tifffile.imwrite(
        path, pixels, rowsperstrip=SIDE, compression="zlib", compressionargs={"level": 1}
    ),
}


def segment(path: Path) -> None:
    is_deep, size = path.stem == "deep", read_header(str(path)).size
    start = time.process_time()
    picture = PictureRows(str(path), PictureRule((*size, 1 if is_deep else 3), "stretch", is_deep))
    bands = (picture.rows(top, top + BAND)[..., 0] > 127 for top in range(0, size[0], BAND))
    coding = MaskCoding(form="grey", classes=["0", "255"], marks=[0, 255])
    write_mask_bands(path.with_name("mask.png"), size, bands, coding)
    # Not `ru_maxrss`, which starts from what the parent held.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    print(f"{path.name}: peak {peak / 1e6:.0f} MB, {time.process_time() - start:.1f} CPU seconds")


def main(names: list[str]) -> None:
    spots = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    tile = np.asarray(Image.fromarray(spots).resize((TILE, TILE)))
    pixels = np.tile(tile, (SIDE // TILE, SIDE // TILE, 1))
    for name in names or WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[name](Path(folder, name), pixels)
            command = [sys.executable, "-m", "benchmarks.large_pictures", "--read"]
            subprocess.run([*command, Path(folder, name)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        segment(Path(sys.argv[2]))
    else:
        main(sys.argv[1:])
