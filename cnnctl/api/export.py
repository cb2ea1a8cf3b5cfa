"""`export`: a model as one ONNX file."""

from pathlib import Path
from typing import Any

from cnnctl.api.loaded_model import PathLike
from cnnctl.core.errors import InputError
from cnnctl.core.extras import require_extra
from cnnctl.core.machine import format_bytes
from cnnctl.core.outputs import check_output_path, write_output
from cnnctl.network.pretrained.terms import backbone_terms
from cnnctl.runs.model_file import load_model

MAX_WEIGHT_BYTES = 2_000_000_000
"""An ONNX file ends at 2 GiB."""


def export(
    model: PathLike, out: PathLike = "model.onnx", *, threshold: float | None = None
) -> dict[str, Any]:
    """Write a model file, or the model of a run folder, as ONNX.

    It gives what `cnnctl export --json` prints. A `threshold` takes the place of the stored one.
    """
    loaded, output = load_model(Path(model), threshold), Path(out)
    check_output_path(output, ".onnx")
    if (size := sum(vector.nbytes for vector in loaded.weights)) > MAX_WEIGHT_BYTES:
        raise InputError(f"the weights take {format_bytes(size)}, but an ONNX file holds 2 GB")
    require_extra("onnx", "export", "onnx")
    from cnnctl.inference.onnx import convert

    converted = convert.to_onnx(loaded)
    with write_output(output) as file:
        file.write(converted.SerializeToString())
    spec = loaded.spec
    return {
        "output": output,
        "bytes": output.stat().st_size,
        "input_dtype": convert.input_dtype(spec.preprocessing).name,
        "input_shape": list(spec.network.input_shape),
        "output_shape": list(spec.postprocessing.shape),
        "outputs": [each.name for each in converted.graph.output],
        "backbones": backbone_terms(spec.pretrained),
        "metadata": convert.metadata(spec),
    }
