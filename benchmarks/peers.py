"""What a user would run instead: PyTorch to train, and ONNX Runtime or OpenVINO to predict.

Each function gives a call that does one batch. Peers get it ready made; cnnctl prepares its own.
"""

import io
import os
import sys
from contextlib import redirect_stdout
from functools import partial

from cnnctl.tasks.segmentation.objective import MaskObjective


def torch_parts(plan, nodes):
    """The module for these nodes of the plan's network, and a batch."""
    import torch

    from benchmarks.torch_model import TorchTwin, channels_first, pretrained_module

    spec, network = plan.spec, plan.spec.network
    if spec.backbone:
        module = pretrained_module(spec, ends_in_softmax=nodes[-1].layer.type == "softmax")
    else:
        module = TorchTwin(network, network.initialize(0), nodes).module
    return module, channels_first(torch.randn(plan.batch_size, *network.input_shape)).contiguous()


def torch_step(plan, threads, channels_last=False, compiled=False, autocast=False):
    import torch

    from benchmarks.torch_model import mask_loss

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    module, batch = torch_parts(plan, plan.spec.network.nodes[:-1])
    if channels_last and batch.dim() == 4:
        module = module.to(memory_format=torch.channels_last)
        batch = batch.contiguous(memory_format=torch.channels_last)
    *places, classes = plan.spec.network.output_shape
    labels, criterion = torch.randint(classes, [len(batch), *places]), torch.nn.CrossEntropyLoss()
    if isinstance(plan.spec.objective, MaskObjective):
        criterion = partial(mask_loss, dice=plan.spec.objective.dice)
        criterion = torch.compile(criterion) if compiled else criterion
    # A rate of almost nothing keeps one batch from being learnt until its gradients vanish.
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-6, momentum=0.9)
    forward = torch.compile(module) if compiled else module

    def step():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = criterion(forward(batch), labels)
        loss.backward()
        optimizer.step()

    return step


def exported(plan, rows):
    """The bytes of an ONNX file for batches of just this size, and such a batch."""
    import torch

    module, batch = torch_parts(plan, plan.spec.network.nodes)
    batch, model = batch[:rows], io.BytesIO()
    torch.onnx.export(module.eval(), batch, model, input_names=["batch"], dynamo=False)
    return model.getvalue(), batch.numpy()


def onnx_predict(plan, threads, rows=None):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    model, batch = exported(plan, rows)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, {"batch": batch})


def openvino_request(model, threads, precision, change=lambda graph: graph):
    # OpenVINO's converter and NNCF send usage events to their makers, if they can import these.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
        "INFERENCE_NUM_THREADS": threads,
        # Without this it leaves out the second thread of each core, which the others use.
        "ENABLE_HYPER_THREADING": True,
    }
    core = openvino.Core()
    graph = change(core.read_model(model))
    return core.compile_model(graph, "CPU", settings).create_infer_request()


def openvino_predict(plan, threads, rows=None, precision="float32"):
    model, batch = exported(plan, rows)
    request = openvino_request(model, threads, precision)
    return lambda: request.infer(batch, share_inputs=True, share_outputs=True)


def openvino_int8_predict(plan, threads, rows=None):
    model, batch = exported(plan, rows)

    def quantize(graph):
        import nncf

        nncf.disable_logging()
        is_transformer = plan.spec.backbone and plan.spec.backbone.architecture.token_norm
        kind = nncf.ModelType.TRANSFORMER if is_transformer else None
        # Correcting the biases would take long, and changes no speed.
        quick = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
        with redirect_stdout(io.StringIO()):  # The parent reads times from there.
            return nncf.quantize(
                graph,
                nncf.Dataset([batch]),
                subset_size=1,
                model_type=kind,
                advanced_parameters=quick,
            )

    request = openvino_request(model, threads, "float32", quantize)
    return lambda: request.infer(batch, share_inputs=True, share_outputs=True)


PEERS = {
    each.__name__: each
    for each in (torch_step, onnx_predict, openvino_predict, openvino_int8_predict)
}
