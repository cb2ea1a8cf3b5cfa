"""Each default backbone in int8, against our own float32 and against OpenVINO's int8.

    python -m benchmarks.int8 [NAME ...] [--variant avx2] [--rows 8] [--threads N]

Needs `nncf`, `timm` and `transformers`. Ours is the model that `quantize` writes; OpenVINO's is
what NNCF makes of timm's or transformers' own module. It prints the milliseconds for a picture.
"""

import argparse
import os
import statistics
from contextlib import ExitStack, closing

from benchmarks.contenders import Contender, take_turn
from benchmarks.speed import HOLD_TO_AVX2, print_row
from cnnctl.backends.select import select_backend
from cnnctl.tasks.recipes.backbones import BACKBONES


def milliseconds(name, options):
    """The median for a picture: ours in int8, ours in float32, and OpenVINO's in int8."""
    ours = {"rows": options.rows, "variant": options.variant}
    entries = [
        ("cnnctl_predict", ours | {"int8": True}),
        ("cnnctl_predict", ours),
        ("openvino_int8_predict", {"rows": options.rows}),
    ]
    with ExitStack() as stack:
        contenders = [
            stack.enter_context(closing(Contender(engine, name, options.threads, **settings)))
            for engine, settings in entries
        ]
        for contender in contenders:
            contender.ready()
        turns = [[take_turn([each])[0] for each in contenders] for _ in range(options.rounds)]
    return [1e3 * statistics.median(each) / options.rows for each in zip(*turns, strict=True)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=BACKBONES)
    parser.add_argument("--variant", choices=["avx2"], help="hold every engine to these")
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--threads", type=int, default=select_backend().threads)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ.update(HOLD_TO_AVX2 if options.variant else {})
    print(f"{options.variant or 'any instructions'}, {options.threads} threads\n")
    print_row("backbone", "int8, ms", "float32, ms", "faster", "OpenVINO int8, ms", "faster")
    print_row(*["---"] * 6)
    for name in options.names:
        ours, *others = milliseconds(name, options)
        cells = [cell for each in others for cell in (f"{each:.3g}", f"{each / ours:.2f}×")]
        print_row(name, f"{ours:.3g}", *cells)


if __name__ == "__main__":
    main()
