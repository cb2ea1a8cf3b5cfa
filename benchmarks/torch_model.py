"""The PyTorch twin of a cnnctl network, for benchmarks and comparison tests."""

import math
import operator
from functools import reduce
from pathlib import Path

import torch
from torch import nn

from cnnctl.network.graph import Node
from cnnctl.network.network import Network, Weights
from cnnctl.network.pretrained import files
from cnnctl.program.primitives import VOID

ACTIVATIONS = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "hard_swish": nn.Hardswish,
    "hard_sigmoid": nn.Hardsigmoid,
}


def channels_first(values: torch.Tensor) -> torch.Tensor:
    return values.movedim(-1, 1)


def mask_loss(logits, masks, dice, weights=None, smoothing=0.0):
    """The batch's mean of the loss that `MaskLoss` defines, from channels first."""
    logarithms, masks = logits.log_softmax(1).flatten(2), masks.flatten(1)
    hot = masks[:, None] == torch.arange(logits.shape[1])[:, None]
    labelled = (masks != VOID)[:, None]
    own, actual = (logarithms * hot).sum(2), hot.sum(2)
    if smoothing:
        own = (1 - smoothing) * own + smoothing * (logarithms.mean(1, True) * hot).sum(2)
    entropy = -(own if weights is None else own * weights).sum(1)
    output, present = logarithms.exp(), actual > 0
    scores = (2 * (output * hot).sum(2) + 1) / ((output * labelled).sum(2) + actual + 1)
    missed = ((1 - scores) * present).sum(1) / present.sum(1).clamp(min=1)
    return (entropy + dice * actual.sum(1) * missed).mean() / masks.shape[1]


class Reshape(nn.Module):
    """Keeps cnnctl's order of values, in which channels come last."""

    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def forward(self, values):
        return channels_first(values.movedim(1, -1).reshape(-1, *self.shape))


class Combine(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def forward(self, *values):
        if self.kind == "concat":
            return torch.cat(values, dim=1)
        axes = max(each.dim() for each in values)
        values = [each[(..., *[None] * (axes - each.dim()))] for each in values]
        return reduce(operator.mul if self.kind == "multiply" else operator.add, values)


class Graph(nn.Module):
    """A module for each node. It drops a value after its last reader, as written code would."""

    def __init__(self, nodes, steps):
        super().__init__()
        self.steps = nn.ModuleList(steps)
        numbers = {node.output: number for number, node in enumerate(nodes, 1)}
        self.reads = [[numbers.get(value, 0) for value in node.inputs] for node in nodes]
        self.last_read = {read: index for index, reads in enumerate(self.reads) for read in reads}

    def forward(self, batch):
        values = [batch]
        for index, (step, reads) in enumerate(zip(self.steps, self.reads, strict=True)):
            values.append(step(*[values[read] for read in reads]))
            for read in reads:
                if self.last_read[read] == index:
                    values[read] = None
        return values[-1]


class Pooled(nn.Module):
    """A model of transformers, giving only its pooled features."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model(batch).pooler_output


def pretrained_module(spec, ends_in_softmax: bool) -> nn.Module:
    """timm's or transformers' own module under a new head; its batch norms learn if ours do.

    A folder of one's own may lack the weights, which are then random.
    """
    name, classes = spec.backbone.name, spec.network.output_shape[0]
    has_weights = not Path(name).is_absolute() or Path(name, files.WEIGHTS).exists()
    folder = files.find(name, files.WEIGHTS if has_weights else files.CARD).parent
    if spec.backbone.architecture.token_norm:
        from transformers import Dinov2Config, Dinov2Model
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        if has_weights:
            model = Dinov2Model.from_pretrained(folder, use_kernels=False)
        else:
            model = Dinov2Model(Dinov2Config.from_pretrained(folder))
        steps = [Pooled(model), nn.Linear(model.config.hidden_size, classes)]
    else:
        import timm

        steps = [timm.create_model(f"local-dir:{folder}", has_weights, num_classes=classes)]
    module = nn.Sequential(*steps, *[nn.Softmax(dim=1)] * ends_in_softmax).train()
    for each in module.modules():
        if isinstance(each, nn.BatchNorm2d) and spec.config.freeze_batch_norm:
            each.eval().requires_grad_(False)
    return module


class TorchTwin:
    """`module` takes channels first, and is what a PyTorch user would have written."""

    def __init__(self, network: Network, weights: Weights, nodes=None):
        self.places = {}
        """For each of cnnctl's arrays: its tensor, and a view of such a tensor in our layout."""
        nodes = nodes or network.nodes
        steps = [self._modules(node) for node in nodes]
        self.module = Graph(
            nodes, [nn.Sequential(*each) if each[1:] else each[0] for each in steps]
        )
        with torch.no_grad():
            for name, values in network.name_arrays(weights).items():
                tensor, as_ours = self.places[name]
                as_ours(tensor).copy_(torch.from_numpy(values).reshape(as_ours(tensor).shape))

    def array(self, name: str, gradient: bool = False):
        """Flat, in cnnctl's order."""
        tensor, as_ours = self.places[name]
        return as_ours(tensor.grad if gradient else tensor).detach().flatten().numpy()

    def _modules(self, node: Node):
        layer, shape = node.layer, node.site.shape
        axes = len(shape) - 1
        match layer.type:
            case "conv":
                return self._conv(node, axes)
            case "dense":
                module = nn.Linear(math.prod(shape), layer.units, layer.bias)
                first = (layer.units, shape[-1], *shape[:-1])
                self._note(node, module, lambda w: w.view(first).movedim((1, 0), (-2, -1)))
                return [nn.Flatten(), module] if axes else [module]
            case "batch_norm":
                module = (nn.BatchNorm2d if axes == 2 else nn.BatchNorm1d)(
                    shape[-1], layer.epsilon, layer.momentum
                )
                self._note(node, module, lambda weight: weight)
                return [module]
            case "layer_norm" if not axes:
                module = nn.LayerNorm(shape[-1], layer.epsilon)
                self._note(node, module, lambda weight: weight)
                return [module]
            case "max_pool" | "mean_pool":
                kind = getattr(nn, f"{'Max' if layer.type == 'max_pool' else 'Avg'}Pool{axes}d")
                return [kind(layer.size, layer.stride, layer.padding)]
            case "global_mean_pool":
                return [getattr(nn, f"AdaptiveAvgPool{axes}d")(1), nn.Flatten()]
            case "residual" | "add" | "multiply" | "concat":
                return [Combine(layer.type)]
            case "squeeze_excite":
                return [Combine("multiply")]
            case "upsample":
                mode = "linear" if (layer.mode, axes) == ("bilinear", 1) else layer.mode
                return [nn.Upsample(node.output.shape[:-1], mode=mode)]
            case "reshape":
                return [Reshape(layer.shape)]
            case "softmax":
                return [nn.Softmax(dim=1)]
            case "dropout":
                return [nn.Dropout(layer.rate)]
            case "leaky_relu":
                return [nn.LeakyReLU(layer.slope)]
        if layer.type not in ACTIVATIONS:
            raise NotImplementedError(f"the PyTorch twin has no {layer.type}")
        return [ACTIVATIONS[layer.type]()]

    def _conv(self, node: Node, axes: int):
        layer, modules, padding = node.layer, [], node.layer.padding
        if padding == "same":
            window = layer.geometry(node.site)[0].window
            height = (window.output_height - 1) * window.stride_y + 1
            width = (window.output_width - 1) * window.stride_x + 1
            height += (window.kernel_height - 1) * window.dilation_y - window.input_height
            width += (window.kernel_width - 1) * window.dilation_x - window.input_width
            padding = (window.pad_top, window.pad_left)[-axes:]
            after = (width - 2 * window.pad_left, height - 2 * window.pad_top)[:axes]
            if max(after) > 0:
                sides = [side for extra in after for side in (0, max(extra, 0))]
                modules.append(getattr(nn, f"ZeroPad{axes}d")(sides))
        module = getattr(nn, f"Conv{axes}d")(
            node.site.shape[-1],
            layer.filters,
            layer.kernel,
            layer.stride,
            padding,
            layer.dilation,
            layer.groups,
            layer.bias,
        )
        self._note(node, module, lambda weight: weight.movedim((1, 0), (-2, -1)))
        return [*modules, module]

    def _note(self, node: Node, module: nn.Module, weight_as_ours) -> None:
        for name in node.parameters:
            as_ours = weight_as_ours if name == "weight" else lambda tensor: tensor
            self.places[f"{node.path}.{name}"] = (getattr(module, name), as_ours)
