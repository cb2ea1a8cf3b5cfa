"""How long discovery takes, and how that grows with the number of files.

    python -m benchmarks.discovery FOLDER

Makes each layout with 10,000 and with 100,000 files in FOLDER, and prints the least CPU time of
three searches. Exits with status 1 if a layout misses a bar.
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.discover.listing import Query
from cnnctl.data.discover.search import discover

FILES, MAX_SECONDS, MAX_GROWTH = 100_000, 5, 12
LAYOUTS = {
    "class folders": ("{split}/class{label}/{n}.png",),
    "metadata.csv": ("{split}/{n}.png",),
    "manifest": ("photos/{n}.png",),
    "images and masks": ("{split}/images/{n}.png", "{split}/masks/{n}.png"),
    "masks among pictures": ("{split}/{n}.png", "{split}/{n}_mask.png"),
    "a mask for each class": ("images/p{n}.png", "masks/p{n}_leaf.png", "masks/p{n}_stem.png"),
    "a folder for each picture": (
        "c{n}/images/c{n}.png",
        "c{n}/masks/a.png",
        "c{n}/masks/b{n}.png",
    ),
    "MVTec AD": ("train/good/{n}.png", "test/cut/{n}.png", "ground_truth/cut/{n}_mask.png"),
}
TABLES = {
    "metadata.csv": ("{split}/metadata.csv", "file_name,label", "{n}.png,class{label}"),
    "manifest": ("manifest.csv", "image,label,split", "photos/{n}.png,class{label},{split}"),
}


def encoded(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def make(folder: Path, layout: str, files: int) -> None:
    photo = encoded(np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8))
    mask = encoded(np.repeat(np.uint8([0, 255]), 32).reshape(8, 8))
    tables: dict[str, list[str]] = {}
    for n in range(files // len(LAYOUTS[layout])):
        keys = {"n": n, "split": "train" if n % 5 else "test", "label": n % 99}
        for pattern in LAYOUTS[layout]:
            (path := folder / pattern.format(**keys)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(mask if "mask" in pattern else photo)
        if layout in TABLES:
            name, header, row = (each.format(**keys) for each in TABLES[layout])
            tables.setdefault(name, [header]).append(row)
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines))


def seconds(folder: Path) -> float:
    start = time.process_time()
    found = discover(Query(source=SourceConfig(inputs=str(folder))), Reporter())
    assert list(found.files) == ["inputs", "annotations"]
    return time.process_time() - start


def main(root: Path) -> bool:
    print(f"| layout | {FILES // 10:,} files | {FILES:,} | growth |\n| --- | --- | --- | --- |")
    passes = True
    for layout in LAYOUTS:
        folders = {files: root / f"{layout} {files}" for files in (FILES // 10, FILES)}
        for files, folder in folders.items():
            if not folder.exists():
                make(folder, layout, files)
        small, large = np.min([list(map(seconds, folders.values())) for _ in range(3)], axis=0)
        print(f"| {layout} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)
        passes &= large <= MAX_SECONDS and large < MAX_GROWTH * small
    return passes


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
