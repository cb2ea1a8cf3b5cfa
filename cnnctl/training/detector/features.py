"""Choosing the layers whose features the out-of-distribution detector reads."""

from collections import defaultdict

from cnnctl.inference.detector import FeatureOutput, readable_values
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.graph import INPUT, Node, Value
from cnnctl.network.network import Network

MAX_FEATURES = 1536
"""A layer with more features than this is subsampled: every second, third and so on is read."""
DEPTHS = (0.15, 0.4, 0.65)
"""Feature maps are read at these shares of a network's depth. The last layers keep little but the
classes, and so make noise look like one of them."""
PRETRAINED_DEPTHS = (0.6, 0.9)
PRETRAINED_SHARE = 2.0
"""The weight of a pretrained network's last features, which best tell what a picture shows."""
EARLIER_SHARE = 0.25
"""The weight of an earlier stage, which sees the same colours and textures in other things."""
CONTRAST = 0.5
"""The `FeatureOutput.contrast` of tables and pretrained features. Elsewhere it would pass noise."""


def choose_features(whole: ModelSpec, head: Network, has_validation: bool) -> list[FeatureOutput]:
    """Choose features from `head`, the part of the `whole` model after any cached layers."""
    paths = {value: path for path, value in readable_values(whole.network).items()}
    starts_at_input = head.input is whole.network.input
    if starts_at_input and len(head.input_shape) == 1:
        return [
            _feature_output(INPUT, slice(0, head.input.size), by_direction=False, contrast=CONTRAST)
        ]
    maps = [value for value in _feature_maps(head) if paths.get(value, INPUT) != INPUT]
    depths = PRETRAINED_DEPTHS if whole.backbone else DEPTHS
    contrast = CONTRAST if whole.backbone else 0.0
    outputs = [
        _feature_output(paths[value], slice(0, value.shape[-1]), is_pooled=True, contrast=contrast)
        for value in dict.fromkeys(maps[int(depth * len(maps))] for depth in depths if maps)
    ]
    if starts_at_input and not whole.backbone:
        outputs.append(_feature_output(INPUT, slice(0, head.input.size)))
    last = _last_features(head)
    if last is None or last not in paths:
        return outputs
    # Without a validation split, nothing could correct a threshold that overfitting made too low.
    is_risky = not has_validation and _may_overfit(head, last)
    if whole.backbone and paths[last] != INPUT:
        share = 1.0 if is_risky else PRETRAINED_SHARE
        return outputs + [
            _feature_output(paths[last], columns, share=share * stage_share, contrast=contrast)
            for columns, stage_share in _backbone_stages(whole.network, last)
        ]
    if is_risky and outputs:
        return outputs
    return [*outputs, _feature_output(paths[last], slice(0, last.size), by_direction=False)]


def _feature_maps(network: Network) -> list[Value]:
    """Return the maps between residual blocks or, with few blocks, those that weights read."""
    between_blocks = [node.site.input for node in network.nodes if node.layer.is_residual]
    weighted = [node for node in network.nodes if node.layer.convolves or node.layer.is_dense]
    has_blocks = len(between_blocks) >= len(DEPTHS)
    values = between_blocks if has_blocks else [node.inputs[0] for node in weighted]
    return [value for value in dict.fromkeys(values) if len(value.shape) > 1]


def _may_overfit(network: Network, features: Value) -> bool:
    """Return whether the features are learnt and pooled, which draws training samples together."""
    learns = any(node.layer.convolves and not node.is_frozen for node in network.nodes)
    return learns and len(features.shape) == 1


def _last_features(network: Network) -> Value | None:
    """Return what the dense layers at the network's end read, if it ends in such layers."""
    found = None
    for node in reversed(network.nodes):
        if node.layer.is_dense:
            found = node.inputs[0]
        elif node.flops:
            return found
    return network.input


def _backbone_stages(network: Network, joined: Value) -> list[tuple[slice, float]]:
    """Return the columns of `joined` that hold each backbone's deepest stage, with their shares.

    A lone backbone also gives an earlier stage.
    """
    producers = {node.output: node for node in network.nodes}
    columns = piece_columns(Network(network.nodes[: network.nodes.index(producers[joined]) + 1]))
    backbones: dict[str, list[Node]] = defaultdict(list)
    for piece in columns:
        backbones[producers[piece].site.place].append(producers[piece])
    chosen = []
    for nodes in backbones.values():
        # Maxima and grids vary more with where things lie in a picture than with what they are.
        tokens = [node for node in nodes if node.layer.takes_class_token]
        means = [node for node in nodes if node.layer.takes_global_mean]
        *earlier, deepest = tokens or means or nodes
        chosen.append((columns[deepest.output], 1.0))
        if earlier and len(backbones) == 1:
            two_before = earlier[max(0, len(earlier) - 2)]
            chosen.append((columns[two_before.output], EARLIER_SHARE))
    return chosen


def _feature_output(
    path: str,
    columns: slice,
    *,
    by_direction: bool = True,
    is_pooled: bool = False,
    share: float = 1.0,
    contrast: float = 0.0,
) -> FeatureOutput:
    """Return the feature output for these columns of the layer at `path`."""
    width = columns.stop - columns.start
    return FeatureOutput(
        layer=path,
        is_pooled=is_pooled,
        start=columns.start,
        stop=columns.stop,
        step=-(-width // MAX_FEATURES),
        by_direction=by_direction and width > 1,
        share=share,
        contrast=contrast,
    )
