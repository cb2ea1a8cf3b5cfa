"""Small made-up data sets, the same on every machine, for examples."""

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import stream_key, uniform

BALL_DRAG = {"baseball": 0.006, "football": 0.013, "tennis": 0.02}
"""Air drag per unit of mass and squared speed, in 1/m."""
GRAVITY = 9.81


def spirals(arms: int, classes: int, sweep: int, points: int = 120) -> tuple[Array, Array]:
    """Return points on spiral arms, each of which turns past `sweep` others, and their classes."""
    arm, step = np.divmod(np.arange(arms * points), points)
    jitter = 0.1 * uniform(stream_key(0, "spirals"), 0, len(arm))
    radius = (step + 1) / points
    angle = 2 * np.pi / arms * (arm + sweep * step / (points - 1)) + jitter
    inputs = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    return inputs.astype(np.float32), (arm % classes).astype(np.uint8)


def throws(count: int = 600) -> str:
    """Return a CSV table of how far a ball flies through air, measured to about 2%."""
    kind, speed, angle, error = uniform(stream_key(0, "throws"), 0, 4 * count).reshape(4, count)
    balls = np.array(list(BALL_DRAG))[(kind * len(BALL_DRAG)).astype(int)]
    speed, angle = np.round(5 + 35 * speed, 1), np.round(5 + 80 * angle, 1)
    drag = np.array([BALL_DRAG[ball] for ball in balls])
    distance = _flight(speed * np.exp(1j * np.radians(angle)), drag) * (0.98 + 0.04 * error)
    rows = zip(balls, speed, angle, distance, strict=True)
    return "ball,speed,angle,distance\n" + "".join("{},{},{},{:.2f}\n".format(*row) for row in rows)


def _flight(velocity: Array, drag: Array, seconds: float = 0.001) -> Array:
    """Return where each ball lands. Complex numbers hold the forward and the upward part."""
    position = np.zeros_like(velocity)
    while (flying := position.imag >= 0).any():
        position += flying * velocity * seconds
        velocity = velocity - (1j * GRAVITY + drag * np.abs(velocity) * velocity) * seconds
    return position.real
