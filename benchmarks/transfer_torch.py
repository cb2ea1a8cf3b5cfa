"""What a careful PyTorch user would write for a frozen ResNet-18 under a linear head.

    python -m benchmarks.transfer_torch PHOTOS NAME

Each photo passes the backbone once, channels last. Prints the accuracy on `val/`, and the seconds
after the imports.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
BATCH, EPOCHS = 16, 30


def read(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))


@torch.no_grad()
def extract(model, folder):
    classes = sorted(path.name for path in folder.iterdir())
    paths = sorted(folder.glob("*/*"))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        pixels = torch.from_numpy(np.stack(list(pool.map(read, paths))))
    batches = (
        ((batch / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2) for batch in pixels.split(BATCH)
    )
    outputs = torch.cat([model(batch) for batch in batches])
    return outputs, torch.tensor([classes.index(path.parent.name) for path in paths])


def main(photos, name):
    started = time.perf_counter()
    torch.manual_seed(0)
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    model.to(memory_format=torch.channels_last)
    (x, y), (test_x, test_y) = (extract(model, Path(photos, part)) for part in ("train", "val"))
    head = torch.nn.Linear(x.shape[1], int(y.max()) + 1)
    optimizer = torch.optim.AdamW(head.parameters(), 0.003)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(head(x[rows]), y[rows]).backward()
            optimizer.step()
    accuracy = (head(test_x).argmax(1) == test_y).float().mean().item()
    print(json.dumps({"accuracy": accuracy, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
