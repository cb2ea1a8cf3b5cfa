"""The results of `summary`, `profile`, `check`, `quantize` and `export` as text."""

from collections.abc import Mapping
from typing import Any

from cnnctl.core.machine import format_bytes
from cnnctl.core.text import format_number, listing
from cnnctl.figures.tables import format_count, format_table, printable
from cnnctl.metrics.scores import SCORES, format_score

MAX_METADATA = 200
"""`export` prints this many characters of each metadata entry."""


def format_summary(summary: Mapping[str, Any]) -> str:
    """Write each layer's size and cost, and their totals."""
    rows = [
        ["layer", "type", "output", "parameters", "FLOPs", "weights", "output memory"],
        ["input", "", str(summary["input"]), "", "", "", ""],
    ]
    for layer in summary["layers"]:
        count, flops, weights = layer["parameters"], layer["flops"], layer["weight_bytes"]
        sizes = [
            f"{count:,}" if count else "",
            format_count(flops) if flops else "",
            format_bytes(weights) if weights else "",
            format_bytes(layer["output_bytes"]),
        ]
        rows.append([layer["name"], layer["type"], str(layer["output"]), *sizes])
    memory = f"Memory: {format_bytes(summary['predict_bytes'])} to predict one sample"
    if "train_bytes" in summary:
        memory += (
            f", {format_bytes(summary['train_bytes'])} to train in batches of "
            f"{summary['batch_size']:,}"
        )
    totals = (
        f"{summary['parameters']:,} parameters; "
        f"{format_count(summary['flops'])} FLOPs in one sample's forward pass."
    )
    return f"{format_table(rows, left=(0, 1, 2))}\n\n{totals}\n{memory}."


def format_profile(report: Mapping[str, Any]) -> str:
    """Write each layer's time, and the speed of a step and of prediction."""
    peak = report["peak_gflops"]
    header = ["layer", "type", "forward ms", "backward ms", "calls", "total ms", "share"]
    rows = [[*header, "GFLOP/s", "of peak", "algorithm"]]
    digits = 4 if report["step_ms"] < 1 else 2
    for layer in report["layers"]:
        forward, backward, total = (
            f"{layer[key]:.{digits}f}" if layer[key] else ""
            for key in ("forward_ms", "backward_ms", "total_ms")
        )
        rate, share = layer["gflops"], f"{layer['share']:.1%}" if total else ""
        rates = [f"{rate:.1f}" if rate else "", f"{rate / peak:.0%}" if rate and peak else ""]
        times = [forward, backward, str(layer["calls"] or ""), total, share]
        rows.append([layer["name"], layer["type"], *times, *rates, layer["algorithm"]])
    size, step, predict = report["batch_size"], report["step_ms"], report["predict_ms"]
    inputs = "the config's data" if report["inputs"] == "data" else "random inputs"
    totals = [
        ["training step", f"{step:.{digits}f} ms", f"{size / step * 1e3:,.0f} samples/s"],
        ["prediction", f"{predict:.{digits}f} ms", f"{size / predict * 1e3:,.0f} samples/s"],
        ["peak memory", format_bytes(report["peak_memory"]), ""],
    ]
    if peak:
        totals.append(["multiply-add peak", f"{peak:.0f} GFLOP/s", ""])
    method = f"Medians of {report['steps']:,} steps, in batches of {size:,} of {inputs}"
    method += f", in {report['precision']}:"
    table = format_table(rows, left=(0, 1, 9))
    text = f"{table}\n\n{method}\n{format_table(totals)}\n\n{report['bottleneck']}"
    if "projected_speedup" in report:
        text += (
            f"\nThese times are projected for {report['threads']} cores, on which a step would be "
            f"{report['projected_speedup']:.1f}× as fast as on one, and prediction "
            f"{report['projected_predict_speedup']:.1f}×. Real cores gain less, since they share "
            "the memory's bandwidth."
        )
    return text


def format_check(report: Mapping[str, Any]) -> str:
    """Write the error of each check beside its limit."""
    titles = {
        "gradients": "Gradients against finite differences, in float64",
        "agreement": f"The {report['backend']} back end against the reference",
    }
    blocks = []
    for group, title in titles.items():
        rows = [
            [each["name"], f"{each['error']:.1e}", f"{each['tolerance']:.0e}", _verdict(each)]
            for each in report[group]
        ]
        if rows:
            table = format_table([["", "relative error", "limit", ""], *rows], left=(0, 3))
            blocks.append(f"{title}\n{table}")
    if not report["agreement"]:
        blocks.append("No fast back end was compared, since the reference is in use.")
    return "\n\n".join([*blocks, "All checks passed." if report["passed"] else "A check FAILED."])


def format_quantization(result: Mapping[str, Any]) -> str:
    """Write both models' scores, sizes and speeds, and what became of the layers."""
    key = result["score"]
    rows = [["", f"{result['split']} {SCORES[key].title}", "size", "ms a sample"]]
    for name in ("before", "after"):
        score, size, speed = (result[name][each] for each in (key, "bytes", "predict_ms"))
        rows.append([name, format_score(key, score), format_bytes(size), format_number(speed)])
    lines = [f"Wrote {result['output']}.", f"Layers that run in int8: {len(result['int8'])}."]
    if stored := result["int8_weights"]:
        lines.append(f"Layers with 8-bit weights that run in float32: {len(stored)}.")
    if kept := result["float32"]:
        lines.append(f"Left in float32, since they lose too much: {listing(kept, len(kept))}.")
    return "\n".join([format_table(rows), "", *lines])


def format_export(result: Mapping[str, Any]) -> str:
    """Write what an ONNX file takes and gives, and its metadata."""
    takes, gives = (", ".join(map(str, result[key])) for key in ("input_shape", "output_shape"))
    label = ", and the label by its threshold" if "label" in result["outputs"] else ""
    rows = [
        [f"  {key}", text if len(text) <= MAX_METADATA else f"{text[:MAX_METADATA]}..."]
        for key, text in result["metadata"].items()
        if key != "backbones"
    ]
    summary = (
        f"Wrote {result['output']} ({format_bytes(result['bytes'])}): "
        f"{result['input_dtype']} input [batch, {takes}] to float32 output [batch, {gives}]{label}"
    )
    terms = [printable(f"Built on {name}: {text}") for name, text in result["backbones"].items()]
    return "\n".join([summary, format_table(rows, left=(0, 1)), *terms])


def _verdict(finding: Mapping[str, Any]) -> str:
    return "ok" if finding["passed"] else "FAILED"
