"""Choosing the values of a network that tell familiar inputs from others."""

from collections import defaultdict

from cnnctl.inference.detector import FeatureOutput, readable_values
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.graph import INPUT, Node, Value
from cnnctl.network.network import Network

MAX_FEATURES = 1536
DEPTHS = (0.15, 0.4, 0.65)
"""Of the maps. The last layers keep little but the classes, and make noise look like one."""
PRETRAINED_DEPTHS, PRETRAINED_SHARE = (0.6, 0.9), 2.0
"""A pretrained network's late features know what a picture shows, and so count more."""
EARLIER_SHARE = 0.25
"""An earlier stage tells other scenes, but sees the same colours and textures in other things."""
CONTRAST = 0.5
"""For rows and pretrained features. Elsewhere it would excuse noise, far from the mean."""


def choose_features(whole: ModelSpec, head: Network, has_unseen: bool) -> list[FeatureOutput]:
    """Among the values of the head, since what lies before it is not run again."""
    paths, source = (
        {value: path for path, value in readable_values(whole.network).items()},
        head.input,
    )
    if len(source.shape) == 1 and source is whole.network.input:
        return [_feature_output(INPUT, slice(0, source.size), False, contrast=CONTRAST)]
    maps = [each for each in _maps(head) if paths.get(each, INPUT) != INPUT]
    depths = PRETRAINED_DEPTHS if whole.backbone else DEPTHS
    maps = list(dict.fromkeys(maps[int(depth * len(maps))] for depth in depths if maps))
    contrast = CONTRAST if whole.backbone else 0.0
    outputs = [
        _feature_output(
            paths[each], slice(0, each.shape[-1]), True, is_pooled=True, contrast=contrast
        )
        for each in maps
    ]
    if source is whole.network.input and not whole.backbone:
        outputs.append(_feature_output(INPUT, slice(0, source.size), True))
    last = _last_features(head)
    if last is None or last not in paths:
        return outputs
    is_unchecked = not has_unseen and _may_be_by_heart(head, last)
    if whole.backbone and paths[last] != INPUT:
        share = 1.0 if is_unchecked else PRETRAINED_SHARE
        return outputs + [
            _feature_output(paths[last], columns, True, share=share * part, contrast=contrast)
            for columns, part in _pretrained_pieces(whole.network, last)
        ]
    if is_unchecked and outputs:
        return outputs
    return [*outputs, _feature_output(paths[last], slice(0, last.size), False)]


def _maps(network: Network) -> list[Value]:
    """Those that layers with weights read; or those between blocks, which carry all there is."""
    blocks = [node.site.input for node in network.nodes if node.layer.is_residual]
    mixing = [node for node in network.nodes if node.layer.convolves or node.layer.is_dense]
    read = blocks if len(blocks) >= len(DEPTHS) else [node.inputs[0] for node in mixing]
    return [each for each in dict.fromkeys(read) if len(each.shape) > 1]


def _may_be_by_heart(network: Network, features: Value) -> bool:
    """Learnt, pooled features may lie closer together for training samples than for others."""
    learns = any(node.layer.convolves and not node.is_frozen for node in network.nodes)
    return learns and len(features.shape) == 1


def _last_features(network: Network) -> Value | None:
    """What the dense layers at its end start from."""
    found = None
    for node in reversed(network.nodes):
        if node.layer.is_dense:
            found = node.inputs[0]
        elif node.flops:
            return found
    return network.input


def _pretrained_pieces(network: Network, joined: Value) -> list[tuple[slice, float]]:
    """The deepest stage of each backbone and, of a lone one, an earlier; with their shares."""
    makers = {node.output: node for node in network.nodes}
    columns = piece_columns(Network(network.nodes[: network.nodes.index(makers[joined]) + 1]))
    backbones: dict[str, list[Node]] = defaultdict(list)
    for piece in columns:
        backbones[makers[piece].site.place].append(makers[piece])
    chosen = []
    for nodes in backbones.values():
        # Maxima and grids vary more with where things lie in a picture than with what they are.
        tokens = [node for node in nodes if node.layer.takes_class_token]
        means = [node for node in nodes if node.layer.takes_global_mean]
        *earlier, deepest = tokens or means or nodes
        chosen.append((columns[deepest.output], 1.0))
        if earlier and len(backbones) == 1:
            chosen.append((columns[earlier[-2:][0].output], EARLIER_SHARE))
    return chosen


def _feature_output(
    path: str,
    columns: slice,
    by_direction: bool,
    is_pooled: bool = False,
    share: float = 1.0,
    contrast: float = 0.0,
) -> FeatureOutput:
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
