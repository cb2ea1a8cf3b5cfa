"""Every layer against PyTorch, from the same weights. Skipped where PyTorch is not installed."""

from pathlib import Path

import numpy as np
import pytest

from cnnctl.backends.select import select_backend
from cnnctl.network.network import Weights
from cnnctl.runs.model_file import load_model
from tests.cases import LAYERS, gated_u_net
from tests.engine import assert_close
from tests.project import arrays

torch = pytest.importorskip("torch")
torch_model = pytest.importorskip("benchmarks.torch_model")

# PyTorch draws other masks, and has no notion of a frozen layer's mode.
NAMES = [name for name in LAYERS if name not in ("dropout", "frozen")]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("name", NAMES)
def test_outputs_gradients_and_statistics_agree(name, backend):
    case, backend = LAYERS[name], select_backend(backend)
    network, ports = case.network, case.ports()
    try:
        twin = torch_model.TorchTwin(network, Weights(ports["parameters"], ports["state"]))
    except NotImplementedError as error:
        pytest.skip(str(error))
    batch = (ports["samples"][ports["indices"]] - ports["mean"]) * ports["scale"]

    def forward():
        inputs = torch_model.channels_first(torch.from_numpy(batch.astype(np.float32)))
        return twin.module(inputs).movedim(1, -1).flatten(1)

    twin.module.eval()
    assert_close(case.run(backend, case.prediction()).read("outputs"), forward().detach().numpy())

    twin.module.train()
    targets = torch.from_numpy(ports["targets"][ports["indices"]])
    loss = torch.nn.functional.mse_loss(forward(), targets)
    loss.backward()
    trained = case.run(backend, case.training())
    assert_close(trained.read("loss"), loss.item())
    for key, gradient in network.parameters.views(trained.read("gradients")).items():
        assert_close(gradient.ravel(), twin.array(key, gradient=True), floor=1e-6, note=key)
    for key, statistic in network.state.views(trained.read("state")).items():
        assert_close(statistic, twin.array(key), note=key)


def test_a_graph_predicts_and_learns_as_in_pytorch(project):
    samples, labels = np.random.default_rng(0).normal(size=(20, 32, 32, 3)), np.arange(20) % 10
    settings = {"epochs": 5, "batch_size": 64}
    optimizer = {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9}
    project.config(
        (samples, labels), gated_u_net(16), data={"train_rate": 1}, optimizer=optimizer, **settings
    )
    project.train()
    spec = load_model(Path("run")).spec
    start = spec.network.initialize(0)
    twin = torch_model.TorchTwin(spec.network, start)
    inputs = torch_model.channels_first(torch.from_numpy(spec.preprocessing.normalize(samples)))
    sgd = torch.optim.SGD(twin.module.parameters(), lr=0.01, momentum=0.9)
    for _ in range(settings["epochs"]):
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(twin.module(inputs), torch.from_numpy(labels)).backward()
        sgd.step()
    trained = arrays("run/model.npz")
    for name, first in spec.network.name_arrays(start).items():
        update = (trained[name] - first).ravel()
        assert_close(update, twin.array(name) - first.ravel(), 1e-3, note=name)
    project.run("predict", "run", "data.npz", "-o", "found.npy")
    assert_close(np.load("found.npy"), twin.module(inputs).softmax(1).detach().numpy())
