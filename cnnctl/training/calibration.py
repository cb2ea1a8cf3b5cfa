"""Fresh batch-norm statistics, for weights that their running means have not caught up with."""

from cnnctl.backends.base import Backend
from cnnctl.core.randomness import permutation, stream_key
from cnnctl.core.ranks import Ranks
from cnnctl.inference.runner import Runner
from cnnctl.network.builder import Feed, build_calibration
from cnnctl.network.graph import Node
from cnnctl.network.network import Network, Weights
from cnnctl.program.program import Step
from cnnctl.training.plan import Plan
from cnnctl.training.stepper import average_state

SETTLING_STEPS = 100
"""Until then the running statistics still owe much to where they started."""
BATCHES = 16


def learning_norms(network: Network) -> list[Node]:
    """The batch norms whose statistics move in training."""
    return [node for node in network.nodes if node.has_statistics and not node.is_frozen]


def recalibrate(weights: Weights, plan: Plan, backend: Backend, ranks: Ranks) -> Weights:
    """The same parameters, with the mean statistics of some full training batches."""
    size, part = plan.batch_size, plan.train
    feed = Feed(ranks.largest_share(size), part.dtype.name)
    runner = Runner(build_calibration(plan.spec.network, feed), plan.spec, backend).load(weights)
    stage = runner.feed(part)
    order = permutation(stream_key(plan.training.seed, "calibrate"), 0, len(part))
    first, last = ranks.share(size)
    for number in range(min(BATCHES, len(part) // size)):
        stage(order[number * size + first : number * size + last])
        runner.run(Step(last - first, number))
    return Weights(weights.parameters, average_state(runner.read("state").copy(), plan, ranks))
