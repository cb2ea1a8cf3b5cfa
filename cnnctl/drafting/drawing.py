"""Draws the pictures of the examples: leaves, washers, pills and cells.

A shape is an array that holds each pixel's distance from the outline, positive inside. Painting
by that distance gives smooth edges, and its sign gives the shape's box or mask.
"""

import math
from collections.abc import Iterator
from random import Random

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cnnctl.core.arrays import Array

SIDE = 128
LEAVES = {
    "birch": (0.55, -0.55, 30, 0.12),
    "oak": (0.55, 0.3, 7, -0.45),
    "willow": (0.2, -0.2, 0, 0.0),
    "holly": (0.62, 0.0, 8, 0.4),
}
"""Each leaf's width, lean towards the tip, and rate and depth of teeth, or of lobes if below 0."""
PILLS = ("tablet", "capsule")


class Canvas:
    """A square picture that starts as a mottled background."""

    def __init__(self, random: Random, colour: ArrayLike) -> None:
        self.random = random
        self.pixels = np.multiply(colour, random.uniform(0.9, 1.05) + 0.1 * self.noise(4))

    def noise(self, grains: int) -> Array:
        """Return values from -1 to 1 that change about `grains` times along each side."""
        coarse = Image.frombytes("L", (grains, grains), self.random.randbytes(grains**2))
        values: Array = np.asarray(coarse.resize((SIDE, SIDE))) / 127.5 - 1
        return values[..., None]

    def axes(self, x: float, y: float) -> tuple[Array, Array]:
        """Return each pixel's place along and across a random direction, counted from x and y."""
        rows, columns = np.mgrid[:SIDE, :SIDE]
        turn = np.exp(1j * self.random.uniform(0, math.tau))
        places = ((columns - x + 1j * (rows - y)) * turn)[..., None]
        return places.real, places.imag

    def scatter(self, tries: int, gap: float) -> Iterator[tuple[Array, Array]]:
        """Yield the axes of up to `tries` random places that lie at least `gap` pixels apart."""
        taken: list[list[float]] = []
        for _ in range(tries):
            place = [self.random.uniform(15, SIDE - 15) for _ in "xy"]
            if all(math.dist(place, other) >= gap for other in taken):
                taken.append(place)
                yield self.axes(*place)

    def paint(self, shape: Array, colour: ArrayLike, opacity: float = 1) -> None:
        self.pixels += opacity * np.clip(shape + 0.5, 0, 1) * (colour - self.pixels)

    def lay(self, shape: Array, colour: ArrayLike) -> None:
        """Paint a solid thing, which casts a shadow and darkens towards its edge."""
        self.paint(np.roll(shape, (2, 2), (0, 1)) / 4, 0, 0.3)
        self.paint(shape, np.multiply(colour, np.clip(0.8 + shape / 20, 0, 1)))

    def photo(self) -> Image.Image:
        grainy = self.pixels + 4 * self.noise(SIDE)
        return Image.fromarray(grainy.clip(0, 255).astype(np.uint8))


def leaf(random: Random, kind: str, spots: int = 0, autumn: bool = False) -> Image.Image:
    """Return a green leaf on paper, or a brown and torn one on the ground."""
    canvas = Canvas(random, (120, 100, 75) if autumn else (228, 222, 208))
    if autumn:
        canvas.pixels *= 1 + 0.4 * canvas.noise(14)
    along, across = canvas.axes(random.uniform(54, 74), random.uniform(54, 74))
    length, (width, lean, rate, depth) = random.uniform(34, 48), LEAVES[kind]
    across = abs(across + random.uniform(-0.004, 0.004) * along**2)
    place, width = along / length, width * random.uniform(0.8, 1.15)
    teeth = 1 - abs(depth) * ((depth < 0) + np.sign(depth) * abs(np.sin(rate * place)))
    body = np.clip(1 - place**2, 0, 1) ** 0.7 * (1 + lean * place)
    blade = np.minimum(width * length * body * teeth - across, length - abs(along))
    if autumn:
        blade = np.minimum(blade, 5 + 12 * canvas.noise(12))
    red = random.uniform(150, 220) if autumn else random.uniform(50, 120)
    canvas.lay(blade, (red, random.uniform(110, 160), 45) + 14 * canvas.noise(10))
    canvas.paint(np.minimum(blade - 1, 0.4 - (along - across) % 9), (200, 210, 130), 0.5)
    canvas.paint(np.minimum(0.8 - across, length - abs(along + 12)), (150, 160, 80))
    for _ in range(spots):
        x, y = random.uniform(-0.6, 0.6) * length, random.uniform(2, 8)
        spot = np.minimum(blade, random.uniform(1, 3) - np.hypot(along - x, across - y))
        canvas.paint(spot, (95, 60, 25), random.uniform(0.2, 0.9))
    return canvas.photo()


def washer(random: Random, fault: str = "good") -> Image.Image:
    """Return a steel washer on a belt. Its fault may be a `chip` or a `scratch`."""
    canvas = Canvas(random, (45, 62, 70))
    along, across = canvas.axes(random.uniform(59, 69), random.uniform(59, 69))
    radius = np.hypot(along, across)
    ring = np.minimum(50 - radius, radius - 19)
    if fault == "chip":
        ring = np.minimum(ring, np.hypot(along - 51, across) - random.uniform(3, 8))
    sheen = 22 * np.cos(2 * np.arctan2(across, along) + random.uniform(0, math.tau))
    canvas.lay(ring, (185, 190, 196) + sheen + 4 * np.sin(2 * radius) + 6 * canvas.noise(24))
    if fault == "scratch":
        line = np.minimum(0.6 - abs(along + across / 3 - 34), random.uniform(6, 18) - abs(across))
        canvas.paint(np.minimum(ring, line), 60, 0.04 + 0.6 * random.random() ** 3)
    return canvas.photo()


def pills(random: Random) -> tuple[Image.Image, list[tuple[int, Array]]]:
    """Return a tray of pills, and each pill's index into `PILLS` with the pixels that it covers."""
    canvas, objects = Canvas(random, (110, 150, 175)), []
    for along, across in canvas.scatter(random.randint(6, 24), 27):
        is_capsule = random.random() < 0.5
        if is_capsule:
            shape = 7 - np.hypot(np.maximum(abs(along) - 8, 0), across)
            cap = random.choice([(215, 50, 50), (245, 190, 40), (40, 150, 90)])
            canvas.lay(shape, np.where(along > 0, cap, 250))
        else:
            shape = random.uniform(9, 12) - np.hypot(along, across)
            canvas.lay(shape, random.choice([(250, 250, 245), (250, 200, 200), (250, 230, 170)]))
            canvas.paint(np.minimum(shape - 2, 0.6 - abs(along)), 0, 0.25)
        objects.append((int(is_capsule), shape[..., 0] > 0))
    return canvas.photo(), objects


def cells(random: Random) -> tuple[Image.Image, Image.Image]:
    """Return stained cells, many of which touch, and a mask that gives each its own number."""
    canvas, numbers = Canvas(random, (240, 226, 232)), np.zeros((SIDE, SIDE), np.uint8)
    for number, (along, across) in enumerate(canvas.scatter(random.randint(6, 20), 18), 1):
        shape = random.uniform(9, 14) - np.hypot(along, across * random.uniform(1, 1.3))
        canvas.paint(shape, (165, 105, 175))
        canvas.paint(shape / 2 - 1, (212, 160, 208) + 14 * canvas.noise(48))
        canvas.paint(random.uniform(3, 5) - np.hypot(along - 1, across), (85, 50, 135), 0.9)
        numbers[shape[..., 0] > 0] = number
    return canvas.photo(), Image.fromarray(numbers)
