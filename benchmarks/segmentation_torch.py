"""A U-Net as a practised user of PyTorch would train it on a CPU, against the clock."""

import math
import time
from itertools import count, pairwise

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from cnnctl.backends.select import select_backend
from cnnctl.metrics.formulas import mean_iou

WIDTHS = (16, 32, 64, 128, 256)
CROP, BATCH, RATE, VOID = 128, 8, 0.003, 255


def block(inputs: int, outputs: int) -> nn.Sequential:
    layers = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        rising = list(pairwise(WIDTHS[::-1]))
        self.down = nn.ModuleList(block(*pair) for pair in pairwise((channels, *WIDTHS)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in rising)
        self.joined = nn.ModuleList(block(*pair) for pair in rising)
        self.last = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, maps):
        levels = []
        for down in self.down:
            maps = down(functional.max_pool2d(maps, 2) if levels else maps)
            levels.append(maps)
        for up, joined, level in zip(self.up, self.joined, levels[-2::-1], strict=True):
            maps = joined(torch.cat([up(maps), level], 1))
        return self.last(maps)


def load(part, form) -> list[tuple[np.ndarray, np.ndarray]]:
    """Normalised pictures with their masks, padded to what the network and a crop need."""
    pairs = []
    for row in part.rows.tolist():
        image = Image.open(part.all_names[row]).convert("L" if form.shape[2] == 1 else "RGB")
        pixels, mask = form.normalize(np.atleast_3d(image)), part.all_targets.read(row)
        spare = [(0, max(CROP - side, -side % 16)) for side in mask.shape]
        pixels = np.pad(pixels, [*spare, (0, 0)], "symmetric")
        pairs.append((pixels, np.pad(mask, spare, constant_values=VOID)))
    return pairs


def crop(pairs, random) -> tuple[np.ndarray, np.ndarray]:
    pixels, mask = pairs[random.integers(len(pairs))]
    top, left = (random.integers(side - CROP + 1) for side in mask.shape)
    turns, way = random.integers(4), random.choice([-1, 1])
    pixels, mask = (
        np.rot90(each[top : top + CROP, left : left + CROP][::way], turns)
        for each in (pixels, mask)
    )
    return pixels * np.float32(random.uniform(0.8, 1.2)) + np.float32(
        random.uniform(-0.2, 0.2)
    ), mask


def loss_of(scores, masks):
    """Cross entropy plus Dice."""
    labelled = (masks != VOID)[:, None]
    true = functional.one_hot(masks * labelled[:, 0], scores.shape[1]).movedim(3, 1) * labelled
    found = scores.softmax(1) * labelled
    dice = (2 * (found * true).sum((0, 2, 3)) + 1) / ((found + true).sum((0, 2, 3)) + 1)
    return functional.cross_entropy(scores, masks, ignore_index=VOID) + 1 - dice.mean()


def train_and_score(dataset, seconds: float) -> tuple[float, int]:
    """The test part's mean IoU, and the steps taken. Loading and scoring are not on its clock."""
    torch.manual_seed(0)
    form, random = dataset.preprocessing, np.random.default_rng(0)
    pairs, classes = load(dataset.train, form), form.targets.outputs
    network = UNet(form.shape[2], classes).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.05, fused=True)
    rounds, start = select_backend().gains_by_bfloat16, time.perf_counter()
    for steps in count():  # noqa: B007
        if (done := (time.perf_counter() - start) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = RATE * min(20 * done, (1 + math.cos(math.pi * done)) / 2)
        pixels, masks = map(
            np.stack, zip(*(crop(pairs, random) for _ in range(BATCH)), strict=True)
        )
        with torch.autocast("cpu", torch.bfloat16, enabled=rounds):
            scores = network(torch.from_numpy(np.ascontiguousarray(pixels)).movedim(3, 1))
        optimizer.zero_grad()
        loss_of(scores.float(), torch.from_numpy(masks).long()).backward()
        optimizer.step()
    network.eval()
    table = np.zeros((3, classes))
    for pixels, mask in load(dataset.test, form):
        with torch.no_grad():
            found = network(torch.from_numpy(pixels[None]).movedim(3, 1))[0].argmax(0).numpy()
        found, true = found[mask != VOID], mask[mask != VOID]
        table += [
            np.bincount(each, minlength=classes) for each in (true[found == true], found, true)
        ]
    return mean_iou(table), steps
