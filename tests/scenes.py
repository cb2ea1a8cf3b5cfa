"""Made-up pictures with masks, and small networks that segment them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

MARKS = np.array([0, 100, 200], np.uint8)
TINTS = np.array([[60, 60, 60], [200, 50, 50], [50, 50, 200]])
SMALL_UNET = [
    {"type": "conv", "filters": 6, "kernel": 3, "padding": 1, "activation": "tanh", "name": "fine"},
    {"type": "mean_pool", "size": 2},
    {"type": "conv", "filters": 4, "kernel": 3, "padding": 1, "activation": "tanh"},
    {"type": "upsample", "like": "fine", "mode": "bilinear"},
    {"type": "concat", "with": ["fine"]},
    {"type": "conv", "filters": 3, "kernel": 1},
]


def scene(seed, size=(30, 41)):
    """Noise with a red and a blue box, and the class of each pixel."""
    random, classes = np.random.default_rng(seed), np.zeros(size, np.uint8)
    for kind in (1, 2):
        top, left = (random.integers(side * 2 // 3) for side in size)
        classes[top : top + size[0] // 3, left : left + size[1] // 3] = kind
    return (TINTS[classes] + random.integers(-40, 40, (*size, 3))).astype(np.uint8), classes


def write_scenes(folder="set", count=10, sizes=((30, 41), (12, 70), (37, 19)), first=0):
    for kind in ("images", "masks"):
        Path(folder, kind).mkdir(parents=True, exist_ok=True)
    for number in range(first, first + count):
        pixels, classes = scene(number, sizes[number % len(sizes)])
        Image.fromarray(pixels).save(f"{folder}/images/{number}.png")
        Image.fromarray(MARKS[classes]).save(f"{folder}/masks/{number}_mask.png")


def write_config(network=None, data=None, **training):
    config = {
        "task": "segmentation",
        "data": {"train": {"inputs": "set/images", "masks": "set/masks"}} | (data or {}),
        "network": {"input": [16, 16, 3], "layers": SMALL_UNET} | (network or {}),
        "training": {"epochs": 6, "batch_size": 8, "optimizer": {"learning_rate": 0.03}} | training,
    }
    Path("net.json").write_text(json.dumps(config))


def read(path):
    return np.asarray(Image.open(path))
