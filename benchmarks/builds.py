"""Training steps of other installs of cnnctl, beside this one's.

    python -m benchmarks.builds PYTHON...

Each PYTHON has cnnctl installed, as from a wheel; `build/wine/python` is that of Windows.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.contenders import Contender, take_turn
from benchmarks.networks import CONV_NETS, MLP
from benchmarks.speed import print_row
from cnnctl.backends.select import select_backend


def compare(network, pythons, away, options):
    """This install's milliseconds, and the median ratio of each other's turns to its own."""
    settings = {"variant": options.variant, "precision": options.precision}
    with ExitStack() as stack:
        contenders = []
        for python, folder in [(sys.executable, None), *((each, away) for each in pythons)]:
            contender = Contender(
                "cnnctl_step", network, select_backend().threads, python, folder, **settings
            )
            contenders.append(stack.enter_context(closing(contender)).ready())
        rounds = [[take_turn([each])[0] for each in contenders] for _ in range(options.rounds)]
    ratios = zip(*([each / own for each in others] for own, *others in rounds), strict=True)
    return 1e3 * statistics.median(own for own, *_ in rounds), [*map(statistics.median, ratios)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("pythons", nargs="+", type=Path)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--variant", choices=["avx2", "baseline"])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    pythons, rows = [each.absolute() for each in options.pythons], []
    print_row("network", "step, ms", *(f"time of {each}" for each in options.pythons))
    print_row(*["---"] * (2 + len(pythons)))
    # Away from the checkout, so that each imports its own cnnctl.
    with tempfile.TemporaryDirectory() as away:
        shutil.copytree(Path(__file__).parent, Path(away, "benchmarks"))
        for network in MLP | CONV_NETS:
            own, ratios = compare(network, pythons, away, options)
            print_row(network, f"{own:.4g}", *(f"{each:.2f}×" for each in ratios))
            rows.append(ratios)
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print_row("geometric mean", "", *(f"{each:.2f}×" for each in means))


if __name__ == "__main__":
    main()
