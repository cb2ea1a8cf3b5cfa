"""Converts a model to an ONNX graph: its normalisation, its network and its postprocessing."""

import json

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from cnnctl.core.arrays import Shape
from cnnctl.core.version import VERSION
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.tables.calendar import PARTS
from cnnctl.inference.onnx.graph import Graph
from cnnctl.inference.spec import Model, ModelSpec
from cnnctl.network.objective import without_link
from cnnctl.network.pretrained.terms import backbone_terms

OPSET, IR_VERSION = 17, 8
"""These versions are old enough for deployed runtimes: ONNX Runtime has had them since 1.13."""
INPUT, OUTPUT, BATCH = "input", "output", "batch"

# The further a feature's mean lies from 0, in deviations, the fewer of float32's digits are left
# for its variation. A year needs a wider subtraction; a timestamp needs a wider input too.
OFFSET_FOR_WIDE_ARITHMETIC, OFFSET_FOR_WIDE_INPUT = 50, 5000

AXES = {1: "features", 2: "length, channels", 3: "height, width, channels"}


def to_onnx(model: Model) -> ModelProto:
    """Return a graph from samples as they are stored to what `predict -o x.npy` writes.

    A classifier with a threshold has a second output, with the label that `predict` chooses.
    """
    spec, graph = model.spec, Graph()
    network = spec.network
    source = graph.channels_first(_normalize(graph, spec.preprocessing), network.input_shape)
    nodes = without_link(network, spec.objective.link)
    scores = graph.add_nodes(nodes, network.name_arrays(model.weights), source)
    graph.scope = OUTPUT
    linked = _apply_link(graph, spec, graph.flatten(scores, network.output_shape))
    finished = spec.postprocessing.onnx_outputs(graph, network, linked)
    graph.rename({output.tensor: name for name, output in finished.items()})
    inputs = [_port(INPUT, input_dtype(spec.preprocessing), network.input_shape)]
    outputs = [_port(name, output.dtype, output.shape) for name, output in finished.items()]
    converted = helper.make_model(
        helper.make_graph(graph.nodes, "cnnctl", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="cnnctl",
        producer_version=VERSION,
    )
    helper.set_model_props(converted, metadata(spec))
    return converted


def _port(name: str, dtype: DTypeLike, shape: Shape) -> ValueInfoProto:
    """Declare an input or an output of the graph, with a batch axis of any size."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, [BATCH, *shape])


def input_dtype(preprocessing: Preprocessing) -> np.dtype:
    """Return float32, or float64 if a feature lies so far from 0 that it would lose digits."""
    return np.dtype(np.float64 if _offset(preprocessing) > OFFSET_FOR_WIDE_INPUT else np.float32)


def _offset(preprocessing: Preprocessing) -> float:
    """Return the largest mean of a feature that varies, in standard deviations."""
    varies = np.less(preprocessing.low, preprocessing.high)
    offsets = np.abs(preprocessing.mean_array * preprocessing.scale_array)
    return float(offsets.max(initial=0, where=varies))


def _normalize(graph: Graph, preprocessing: Preprocessing) -> str:
    graph.scope = INPUT
    is_wide = _offset(preprocessing) > OFFSET_FOR_WIDE_ARITHMETIC
    dtype = np.float64 if is_wide else np.float32
    values = graph.add("Cast", INPUT, to=TensorProto.DOUBLE) if is_wide else INPUT
    values = graph.add("Sub", values, graph.constant("mean", preprocessing.mean, dtype))
    values = graph.add("Mul", values, graph.constant("scale", preprocessing.scale, dtype))
    return graph.add("Cast", values, to=TensorProto.FLOAT) if is_wide else values


def _apply_link(graph: Graph, spec: ModelSpec, scores: str) -> str:
    """Turn flat logits into probabilities, if the model ends in a softmax or a sigmoid."""
    if (link := spec.objective.link) is None:
        return scores
    shape = spec.objective.link_shape(spec.network)
    return graph.add(link.title(), graph.reshape(scores, shape) if shape[1:] else scores)


def metadata(spec: ModelSpec) -> dict[str, str]:
    """Return what a program that runs the graph must know. Lists and objects are JSON."""
    preprocessing = spec.preprocessing
    white, columns = preprocessing.white, preprocessing.columns
    units = "as in the training data" if white is None else f"from 0 to {white:g}"
    notations = preprocessing.layout.notations if preprocessing.layout else {}
    percents = [name for name, notation in notations.items() if notation.scale == "percent"]
    facts = {
        "task": spec.targets.task,
        "input": f"[batch, {AXES[len(preprocessing.shape)]}], values {units}, not normalised",
        "output": spec.postprocessing.meaning,
        **spec.postprocessing.onnx_facts(),
        "zoom": preprocessing.zoom,
        "threshold": spec.threshold,
        "backbones": backbone_terms(spec.pretrained) or None,
        "resize": preprocessing.resize,
        "resize_rule": preprocessing.resize and preprocessing.resize_rule,
        "features": preprocessing.feature_names or None,
        "percent": percents or None,
        "units": {name: each.unit for name, each in notations.items() if each.unit} or None,
        "calendar": {part: PARTS[part].meaning for each in columns for part in each.calendar or ()}
        or None,
        "fill": {name: fill for each in columns for name, fill in each.fills.items()} or None,
    }
    return {
        key: _as_text(fact).encode(errors="backslashreplace").decode()
        for key, fact in facts.items()
        if fact is not None
    }


def _as_text(fact: object) -> str:
    return fact if isinstance(fact, str) else json.dumps(fact, ensure_ascii=False)
