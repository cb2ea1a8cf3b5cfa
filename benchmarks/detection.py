"""A detector's speed beside its export in OpenVINO, and its memory on 100 megapixels.

    python -m benchmarks.detection speed MODEL PICTURE [--threads N]
    python -m benchmarks.detection memory MODEL PICTURE   # runs on Linux

`speed` goes from the picture's pixels at the input's size to final boxes, in float32. The two take
turns, and the best time of each counts. `memory` runs `cnnctl predict --counts --draw` on a JPEG
that repeats the picture; a model that predicts in tiles is the harder case.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import CNNCTL
from benchmarks.peers import openvino_request
from cnnctl.backends.select import select_backend
from cnnctl.inference.onnx.convert import to_onnx
from cnnctl.runs.model_file import load_model
from cnnctl.tasks.detection.finder import Finder
from cnnctl.tasks.tiling.pictures import Picture

ROUNDS, RUNS_PER_ROUND = 6, 2
SIDE = 10_000


def speed(path: Path, picture: Path, threads: int) -> None:
    model = load_model(path)
    size = model.spec.network.input_shape[:2]
    pixels = np.array(Image.open(picture).convert("RGB").resize(size[::-1]))
    held = Picture(str(picture), size, size, lambda top, bottom: pixels[top:bottom])
    finder = Finder(model, select_backend("native", threads))
    threshold = model.spec.postprocessing.min_confidence
    exported = to_onnx(model)
    exported.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1  # This suits OpenVINO.
    request = openvino_request(exported.SerializeToString(), threads, "float32")
    batch = pixels[None].astype(np.float32)
    counters = {
        "cnnctl": lambda: len(finder.find(held, threshold)),
        "OpenVINO": lambda: np.count_nonzero(request.infer(batch, share_inputs=True)[0][..., 4]),
    }
    seconds = {name: [] for name in counters}
    for name in [*counters] * ROUNDS:
        for _ in range(RUNS_PER_ROUND):
            start = time.perf_counter()
            counters[name]()
            seconds[name].append(time.perf_counter() - start)
    for name, count in counters.items():
        print(f"{name}: {1000 * min(seconds[name]):.1f} ms, {count()} objects")
    print(f"{min(seconds['OpenVINO']) / min(seconds['cnnctl']):.2f} times as fast")


def memory(path: Path, picture: Path, threads: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        pixels, large = np.array(Image.open(picture).convert("RGB")), Path(name, "large.jpg")
        widths = [(0, SIDE - side) for side in pixels.shape[:2]]
        Image.fromarray(np.pad(pixels, [*widths, (0, 0)], "wrap")).save(large)
        options = ["--counts", "--draw", Path(name, "drawn"), "--threads", str(threads)]
        # The command starts from GNU time, since a child's peak starts from what its parent held.
        timed = ["/usr/bin/time", "--format=peak %M kB, %U s of computing"]
        subprocess.run([*timed, *CNNCTL, "predict", path, large, *options], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["speed", "memory"])
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    {"speed": speed, "memory": memory}[given.job](given.model, given.picture, given.threads)
