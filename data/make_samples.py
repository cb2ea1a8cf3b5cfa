"""Write the data sets in this folder again: python data/make_samples.py [FASHION_MNIST_FOLDER]."""

import sys
from pathlib import Path

import numpy as np

from cnnctl.data import synthetic
from cnnctl.data.arrays.files import open_array

HERE = Path(__file__).parent
IMAGES_PER_CLASS = 600


def cut_fashion_sample(folder: Path) -> None:
    """Keep the first images of each class of the training set, in their order."""
    images = open_array(folder / "train-images-idx3-ubyte.gz").read()
    labels = open_array(folder / "train-labels-idx1-ubyte.gz").read()
    firsts = [np.flatnonzero(labels == label)[:IMAGES_PER_CLASS] for label in range(10)]
    rows = np.sort(np.concatenate(firsts))
    np.savez_compressed(HERE / "fashion-sample.npz", x=images[rows], y=labels[rows])


def main() -> None:
    for name, (arms, classes, sweep) in {"spiral7": (7, 7, 4), "spiral2": (4, 2, 6)}.items():
        points, labels = synthetic.spirals(arms, classes, sweep)
        np.savez_compressed(HERE / f"{name}.npz", x=points, y=labels)
    (HERE / "throws.csv").write_text(synthetic.throws())
    if len(sys.argv) > 1:
        cut_fashion_sample(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
