"""The cost of work, in multiplications.

Budgets count these and never seconds, so that a busy or slow machine gets the same config as a
fast one. The factors here make the counts about proportional to the time on a CPU.
"""

from cnnctl.network.config import NetworkConfig
from cnnctl.network.network import Network, build_network
from cnnctl.network.pretrained.joined import open_backbones
from cnnctl.tasks.recipes.base import Fields
from cnnctl.training.plan import Plan

VALUE_COST = 20
"""Writing one value of a layer's output takes as long as this many multiplications."""
TRAINING_FACTOR = 2
"""Training on a sample costs this many forward passes. It has three times the multiplications,
but Winograd's method saves some."""
FLOAT32_FACTOR = 2
"""A backbone takes this much longer in float32, in which held-out samples are scored."""
STEP_COST = 4e6
"""What a step costs besides its samples. It matters only for tiny networks, as do the next two."""
EPOCH_COST = 1e7
FIT_COST = 2e9


def forward_cost(network: Network) -> float:
    """Return the cost of one sample's forward pass."""
    return sum(node.flops / 2 + VALUE_COST * node.output.size for node in network.nodes)


def training_cost(plan: Plan) -> float:
    """Return the cost of all the steps of a plan."""
    step = STEP_COST + TRAINING_FACTOR * plan.batch_size * forward_cost(plan.spec.network)
    return FIT_COST + plan.length.epochs * EPOCH_COST + plan.length.total * step


def network_of(section: Fields) -> Network:
    """Build a `network` section that states its input, in order to count its cost."""
    config = NetworkConfig.model_validate(section).with_units(1)
    if config.pretrained:
        return open_backbones(config.pretrained, config.beside).network(config)
    return build_network(config.layers, tuple(section["input"]))
