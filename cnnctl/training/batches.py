"""What gradient descent is fed: the samples, or the stored outputs of the frozen layers."""

import numpy as np

from cnnctl.core.reporter import Reporter
from cnnctl.data.store import fits_in_memory
from cnnctl.network.network import Network, Weights
from cnnctl.training.context import Context
from cnnctl.training.head import Head, head_on_features
from cnnctl.training.plan import Plan


class Batches:
    """Feeds the samples as they were loaded or, behind frozen layers, their features."""

    def prepare(self, plan: Plan) -> Plan:
        """Return the training setup with the splits that its steps take. This reads no sample."""
        return plan

    def announce(self, plan: Plan, reporter: Reporter) -> None:
        """Tell the user whatever they should know of those splits."""

    def cut(self, network: Network) -> tuple[Network, Network] | None:
        """Return the frozen layers that can run ahead of training, if any, and the others."""
        return network.split_frozen()

    def head(self, plan: Plan, weights: Weights, context: Context) -> Head:
        """Return the layers to train, having run the frozen ones if their outputs can be kept."""
        cut = None if plan.augmenter else self.cut(plan.spec.network)
        samples = sum(map(len, plan.splits.values()))
        fits = cut and fits_in_memory(samples, cut[0].output_shape, np.dtype(np.float32))
        # The features may fit in one machine's memory and not in another's.
        if any(context.ranks.total(not fits)) or not cut:
            return Head(plan)
        return head_on_features(plan, weights, *cut, context)
