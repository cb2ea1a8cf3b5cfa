"""Summing the times of primitives for each layer, and naming the slowest layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from cnnctl.network.builder import BATCH, LOSS
from cnnctl.network.network import Network
from cnnctl.network.objective import Link
from cnnctl.program.program import SECTIONS, Program
from cnnctl.training.optimizers import UPDATE

OUTSIDE = {BATCH: "preparing the batch", LOSS: "the loss", UPDATE: "the optimizer's update"}


@dataclass
class Cost:
    """What a layer takes in one step. A fused primitive counts for the first of its layers."""

    type: str
    forward: float = 0.0
    backward: float = 0.0
    calls: int = 0
    flops: int = 0
    algorithms: list[str] = field(default_factory=list)
    fused_into: str | None = None


def layer_rows(
    network: Network,
    program: Program,
    seconds: Sequence[float],
    algorithms: Sequence[str],
    staging: float,
) -> list[dict[str, Any]]:
    """Return a row for each layer, given each primitive's seconds and those of staging a batch."""
    costs = {BATCH: Cost("prepare", forward=staging)}
    costs |= {node.path: Cost(node.layer.type) for node in network.listed()}
    costs |= {LOSS: Cost("loss"), UPDATE: Cost("optimizer")}
    primitives = program.primitives()
    for section in SECTIONS[1:]:
        for position in program.span(section, section):
            primitive = primitives[position]
            owner, *fused = primitive.layers
            cost = costs[owner]
            cost.calls += 1
            cost.flops += primitive.flops() * program.capacity
            cost.algorithms.append(algorithms[position])
            if section in ("prepare", "forward"):
                cost.forward += seconds[position]
            else:
                cost.backward += seconds[position]
            for path in fused:
                costs[path].fused_into = costs[path].fused_into or owner
    if network.nodes[-1].layer.type in get_args(Link):
        closing = costs[network.nodes[-1].path]
        closing.fused_into = closing.fused_into or LOSS
    total = sum(cost.forward + cost.backward for cost in costs.values())
    return [_row(name, cost, total) for name, cost in costs.items()]


def _row(name: str, cost: Cost, total: float) -> dict[str, Any]:
    seconds = float(cost.forward + cost.backward)
    algorithm = ", ".join(dict.fromkeys(filter(None, cost.algorithms)))
    if not cost.calls and cost.fused_into:
        algorithm = f"fused into {cost.fused_into}"
    return {
        "name": name,
        "type": cost.type,
        "forward_ms": float(cost.forward) * 1e3,
        "backward_ms": float(cost.backward) * 1e3,
        "calls": cost.calls,
        "total_ms": seconds * 1e3,
        "share": seconds / float(total),
        "gflops": cost.flops / seconds / 1e9 if cost.flops and seconds else None,
        "algorithm": algorithm,
    }


def bottleneck(rows: list[dict[str, Any]], peak_gflops: float | None) -> str:
    """Return one sentence on where the time goes."""
    slowest = max(rows, key=lambda row: row["total_ms"])
    name = OUTSIDE.get(slowest["name"]) or f"{slowest['name']} ({slowest['type']})"
    sentence = f"The bottleneck is {name}, with {slowest['share']:.0%} of the step"
    if slowest["gflops"]:
        sentence += f" at {slowest['gflops']:.3g} GFLOP/s"
        if peak_gflops:
            sentence += f", {slowest['gflops'] / peak_gflops:.0%} of this machine's peak"
    alike = [row for row in rows if row["type"] == slowest["type"]]
    if len(alike) > 1:
        share = sum(row["share"] for row in alike)
        sentence += f"; the {len(alike)} {slowest['type']} layers take {share:.0%}"
    return f"{sentence}."
