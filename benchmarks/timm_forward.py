"""timm's networks in PyTorch, read from the names in a state dict alone.

It shares nothing with cnnctl's layouts of them, so that each checks the other.
"""

import itertools

from torch.nn import functional


def features(state, pictures):
    """The pooled last map, for normalised pictures with channels first."""
    backbone = _resnet if "conv1.weight" in state else _mobilenet
    return backbone(state, pictures).mean((2, 3))


def logits(state, pictures):
    head = "fc" if "fc.weight" in state else "classifier"
    return functional.linear(
        features(state, pictures), state[f"{head}.weight"], state[f"{head}.bias"]
    )


def _conv_norm(state, values, conv, norm, stride=1):
    weight = state[f"{conv}.weight"]
    groups = values.shape[1] // weight.shape[1]
    values = functional.conv2d(values, weight, None, stride, weight.shape[-1] // 2, 1, groups)
    arrays = (state[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
    return functional.batch_norm(values, *arrays)


def _blocks(state, stage):
    names = (f"{stage}.{index}" for index in itertools.count())
    return itertools.takewhile(lambda name: f"{name}.bn1.weight" in state, names)


def _resnet(state, values):
    values = functional.max_pool2d(_conv_norm(state, values, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for stage in range(1, 5):
        for index, block in enumerate(_blocks(state, f"layer{stage}")):
            stride = 2 if stage > 1 and index == 0 else 1
            depth = 3 if f"{block}.conv3.weight" in state else 2
            main = values
            for number in range(1, depth + 1):
                names = f"{block}.conv{number}", f"{block}.bn{number}"
                main = _conv_norm(state, main, *names, stride if number == depth - 1 else 1)
                main = main.relu_() if number < depth else main
            if f"{block}.downsample.0.weight" in state:
                names = f"{block}.downsample.0", f"{block}.downsample.1"
                values = _conv_norm(state, values, *names, stride)
            values = main.add_(values).relu_()
    return values


def _mobilenet(state, values):
    values = functional.relu6(_conv_norm(state, values, "conv_stem", "bn1", 2))
    for stage, stride in enumerate((1, 2, 2, 2, 1, 2, 1)):
        for index, block in enumerate(_blocks(state, f"blocks.{stage}")):
            convs = ("conv_pw", "conv_dw", "conv_pwl") if stage else ("conv_dw", "conv_pw")
            main = values
            for number, conv in enumerate(convs, 1):
                step = stride if conv == "conv_dw" and index == 0 else 1
                main = _conv_norm(state, main, f"{block}.{conv}", f"{block}.bn{number}", step)
                main = functional.relu6(main) if number < len(convs) else main
            values = main + values if main.shape == values.shape else main
    return functional.relu6(_conv_norm(state, values, "conv_head", "bn2"))
