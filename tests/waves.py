"""Made-up time series."""

from pathlib import Path

import numpy as np


def write_waves(path, count, lengths, seed=0, as_numbers=False):
    """A .ts file of two channels, one of which holds 1 or 3 waves; gives the targets."""
    random = np.random.default_rng(seed)
    lines = ["@targetLabel true" if as_numbers else "@classLabel true slow fast", "@data"]
    for index in range(count):
        time, waves = np.linspace(0, 1, random.integers(*lengths)), 1 + 2 * (index % 2)
        channels = np.sin(2 * np.pi * waves * time) + random.normal(0, 0.1, (2, len(time)))
        channels[1] = random.normal(0, 1, len(time))
        target = str(waves) if as_numbers else ("slow", "fast")[index % 2]
        lines.append(":".join([*(",".join(map(str, each)) for each in channels), target]))
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(lines))
    return [line.rpartition(":")[2] for line in lines[2:]]
