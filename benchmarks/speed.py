"""Training steps beside PyTorch, and prediction beside ONNX Runtime and OpenVINO.

    python -m benchmarks.speed                    # the standard networks
    python -m benchmarks.speed --others           # other widths, sizes, batches and graphs
    python -m benchmarks.speed --backbones        # fine-tuning; needs timm and transformers
    python -m benchmarks.speed vgg my-config.json # some by name, or any classifier's config

All have the same threads. PyTorch's time is the best of eager, channels-last and `torch.compile`,
in bfloat16 also of each under autocast. A prediction is held against the faster of the two peers.
"""

import argparse
import os
from pathlib import Path
from statistics import geometric_mean

from benchmarks.commands import processor
from benchmarks.contenders import race
from benchmarks.networks import BACKBONES, CONV_NETS, MLP, OTHER_NETS
from cnnctl.backends.select import select_backend

TORCH_MODES = {
    "eager": {},
    "channels-last": {"channels_last": True},
    "compiled": {"channels_last": True, "compiled": True},
}
# OpenVINO reads oneDNN's variable too, though not for every dense layer. ONNX Runtime has no
# such variable, so it sits the run out.
HOLD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
}
COMPILED = Path.home() / ".cache" / "cnnctl-benchmarks"


def compare_steps(network, options):
    modes = {
        title: mode
        for title, mode in TORCH_MODES.items()
        if options.compile or "compiled" not in mode
    }
    if options.precision == "bfloat16":
        modes |= {f"{title}, autocast": mode | {"autocast": True} for title, mode in modes.items()}
    ours = "cnnctl_step", {"variant": options.variant, "precision": options.precision}
    rivals = {title: ("torch_step", mode) for title, mode in modes.items()}
    return race(network, options.threads, ours, rivals, options.rounds)


def compare_predictions(network, options, rows=None):
    settings = {"rows": rows, "precision": options.precision}
    ours = "cnnctl_predict", settings | {"variant": options.variant}
    rivals = {"OpenVINO": ("openvino_predict", settings)}
    if options.variant != "avx2":
        rivals["ONNX Runtime"] = "onnx_predict", {"rows": rows}
    return race(network, options.threads, ours, rivals, options.rounds)


JOBS = {"step": (compare_steps, "PyTorch"), "predict": (compare_predictions, "peer")}


def read_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("networks", nargs="*")
    parser.add_argument("--others", action="store_true")
    parser.add_argument("--backbones", action="store_true")
    parser.add_argument("--only", choices=JOBS)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--variant", choices=["avx2"], help="hold every engine to these")
    parser.add_argument("--threads", type=int, default=select_backend().threads)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    if options.variant and options.precision == "bfloat16":
        parser.error("AVX2 has no bfloat16")
    options.networks += [*OTHER_NETS] * options.others + [*BACKBONES] * options.backbones
    return options


def cells(ours, theirs, title):
    return [f"{ours:.4g}", f"{theirs:.4g} ({title})", f"{theirs / ours:.2f}×"]


def print_row(*row):
    print("|", " | ".join(row), "|", flush=True)


def main():
    options = read_options()
    networks = options.networks or list(MLP | CONV_NETS)
    jobs = {job: JOBS[job] for job in JOBS if options.only in (None, job)}
    os.environ.update(HOLD_TO_AVX2 if options.variant else {})
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(COMPILED / (options.variant or "native"))

    print(processor())
    print(
        f"{options.precision}, {options.variant or 'any instructions'}, {options.threads} threads\n"
    )
    heads = [(f"{job}, ms", f"{peer}, ms", "faster") for job, (_, peer) in jobs.items()]
    print_row("network", *sum(heads, ()))
    print_row(*["---"] * (1 + 3 * len(jobs)))
    ratios = []
    for network in networks:
        results = [compare(network, options) for compare, _ in jobs.values()]
        print_row(network, *(cell for result in results for cell in cells(*result)))
        if network not in MLP:
            ratios.append([theirs / ours for ours, theirs, _ in results])
    if ratios:
        means = [("", "", f"{geometric_mean(each):.2f}×") for each in zip(*ratios, strict=True)]
        print_row("geometric mean" + ", without mlp" * ("mlp" in networks), *sum(means, ()))
    if "resnet18" in networks and "predict" in jobs:
        result = compare_predictions("resnet18", options, rows=1)
        print_row("resnet18, one image", *[""] * 3 * (len(jobs) - 1), *cells(*result))


if __name__ == "__main__":
    main()
