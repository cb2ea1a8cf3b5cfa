"""Recomputing batch norm's statistics when the running averages lag behind the weights."""

from cnnctl.core.randomness import permutation, stream_key
from cnnctl.inference.runner import Runner
from cnnctl.network.builder import Feed, statistics_program
from cnnctl.network.graph import Node
from cnnctl.network.network import Network, Weights
from cnnctl.program.program import Step
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.stepper import average_state

SETTLING_STEPS = 100
"""Until this step, the running statistics still owe much to their starting values."""
BATCHES = 16
"""How many batches the fresh statistics are a mean of."""


def learning_norms(network: Network) -> list[Node]:
    """Return the batch norms whose statistics move in training."""
    return [node for node in network.nodes if node.has_statistics and not node.is_frozen]


def recompute_statistics(weights: Weights, plan: Plan, context: Context) -> Weights:
    """Return the same parameters, with the mean statistics of some full training batches."""
    size, train, ranks = plan.batch_size, plan.train, context.ranks
    program = statistics_program(
        plan.spec.network, Feed(ranks.largest_share(size), train.dtype.name)
    )
    runner = Runner(program, plan.spec, context.backend).load(weights)
    stage = runner.feed(train)
    order = permutation(stream_key(plan.training.seed, "calibrate"), 0, len(train))
    first, last = ranks.share(size)
    for number in range(min(BATCHES, len(train) // size)):
        stage(order[number * size + first : number * size + last])
        runner.run(Step(last - first, number))
    return Weights(weights.parameters, average_state(runner.read("state").copy(), plan, ranks))
