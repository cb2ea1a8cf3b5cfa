import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.backends.select import select_backend
from cnnctl.config.whole import Config
from cnnctl.figures.overlays import overlay
from cnnctl.inference.grad_cam import GradCam
from cnnctl.inference.spec import Model
from cnnctl.runs.model_file import load_model
from cnnctl.runs.without_data import spec_without_data
from tests.cases import gated_u_net
from tests.engine import conv, layer
from tests.project import MLP, pictures

SIDE, PATCH = 32, 8
COLOURS = {"red": (230, 30, 30), "green": (30, 230, 30), "blue": (30, 30, 230)}
BACKBONE = [conv(8, 3, padding=1, activation="relu"), layer("max_pool", size=2)]
NORMED = conv(8, 3, padding=1, batch_norm=True, activation="relu")
POOLED = [*BACKBONE, layer("residual", layers=[NORMED]), layer("global_mean_pool"), layer("dense")]
FLATTENED = [*BACKBONE, NORMED, layer("max_pool", size=4), layer("dense"), layer("softmax")]


def scene(random, patches, shape=(SIDE, SIDE), size=PATCH):
    """Grey noise, with a patch of each colour at its (top, left)."""
    image = random.integers(90, 160, (*shape, 3), np.uint8)
    for name, (top, left) in patches.items():
        image[top : top + size, left : left + size] = COLOURS[name]
    return image


def train(project, layers=POOLED):
    random, labels = np.random.default_rng(0), list(COLOURS) * 80
    scenes = [scene(random, {name: random.integers(SIDE - PATCH + 1, size=2)}) for name in labels]
    project.config((np.stack(scenes), np.array(labels)), layers, optimizer={"learning_rate": 0.01})
    assert project.train()["test"]["accuracy"] > 0.9


def hottest(picture, background):
    """The centre of what has been brightened most."""
    heat = (np.asarray(picture, float) - 0.4 * background)[..., :2].sum(axis=2)
    return np.argwhere(heat > heat.max() - 25).mean(axis=0)


@pytest.mark.parametrize("layers", [POOLED, FLATTENED], ids=["pooled", "flattened"])
def test_the_heat_lies_on_the_deciding_patch(project, layers):
    train(project, layers)
    grad_cam, random = GradCam(load_model(Path("run")), select_backend()), np.random.default_rng(1)
    assert grad_cam.shape == (16, 16, 8)
    for index, name in enumerate(sorted(COLOURS)):
        for corner in random.integers(SIDE - PATCH + 1, size=(6, 2)):
            heat = grad_cam.heat(scene(random, {name: corner}), index)
            peak = 2 * np.array(np.unravel_index(heat.argmax(), heat.shape)) + 1
            assert np.abs(peak - (corner + PATCH / 2)).max() <= PATCH / 2 + 1


def test_it_equals_grad_cam_in_pytorch(project):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_model import TorchTwin

    train(project, FLATTENED[:-1])
    model, sample = load_model(Path("run")), scene(np.random.default_rng(1), {"red": (3, 9)})
    module = TorchTwin(model.spec.network, model.weights).module.eval()
    pixels = torch.from_numpy(model.spec.preprocessing.normalize(sample)).permute(2, 0, 1)
    features = torch.nn.Sequential(*module.steps[:6])(pixels[None])
    scores = torch.nn.Sequential(*module.steps[6:])(features)[0]
    (gradient,) = torch.autograd.grad(scores[2] - scores.mean(), features)
    expected = (features * gradient.mean((2, 3), keepdim=True)).sum(1).relu()[0].detach().numpy()
    found = GradCam(model, select_backend()).heat(sample, 2)
    np.testing.assert_allclose(found, expected / expected.max(), atol=1e-4)


@pytest.mark.parametrize(("name", "step"), [(None, 11), ("layers.0", 1), ("layers.7", 7)])
def test_a_map_with_several_readers_gets_the_gradient_of_all(name, step):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_model import TorchTwin

    network = {"input": [SIDE, SIDE, 3], "layers": gated_u_net(4)}
    spec = spec_without_data(Config.model_validate({"network": network}))
    model, sample = Model(spec, spec.network.initialize(0)), scene(np.random.default_rng(1), {})
    module, seen = TorchTwin(spec.network, model.weights).module, []
    module.steps[step].register_forward_hook(lambda *each: seen.append(each[-1]))
    scores = module(torch.from_numpy(spec.preprocessing.normalize(sample)).permute(2, 0, 1)[None])[
        0
    ]
    grad_cam = GradCam(model, select_backend(), name)
    for output in range(3):
        (slope,) = torch.autograd.grad(scores[output] - scores.mean(), seen, retain_graph=True)
        heat = (seen[0] * slope.mean((2, 3), keepdim=True)).sum(1).relu()[0].detach().numpy()
        np.testing.assert_allclose(
            grad_cam.heat(sample, output), heat / (heat.max() or 1), atol=1e-3
        )


def test_a_named_class_is_shown_on_the_upright_original(project):
    train(project)
    corners = {"red": (20, 30), "blue": (110, 170)}
    image = scene(np.random.default_rng(1), corners, (180, 240), 50)
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(image)).save("both.png", exif=turned)
    for name, corner in corners.items():
        (row,) = project.json("explain", "run", "both.png", "--class", name)["explanations"]
        picture = Image.open(row["output"])
        assert row["label"] == name and picture.size == (240, 180)
        assert np.abs(hottest(picture, image) - np.add(corner, 25)).max() < 20


@pytest.mark.parametrize(
    ("resize", "centre"), [("stretch", (37.5, 125)), ("crop", (37.5, 112.5)), ("pad", (25, 125))]
)
def test_the_heat_follows_the_resize_rule(resize, centre):
    heat = np.zeros((4, 4))
    heat[1, 2] = 1
    picture = overlay(Image.new("RGB", (200, 100)), heat, (32, 32, 3), resize)
    np.testing.assert_allclose(hottest(picture, 0) + 0.5, centre, atol=1.5)


def test_each_image_gets_its_own_file_and_a_bad_one_stops_no_other(project):
    train(project)
    for name in ("green", "red"):
        Path("new", name).mkdir(parents=True)
        Image.fromarray(scene(np.random.default_rng(1), {name: (4, 4)})).save(f"new/{name}/1.png")
    Path("new/red/0.png").write_text("not a picture")
    result = project.run("explain", "run", "new", "-o", "out", code=2)
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["label"] for row in rows] == ["green", "red"] and "0.png" in result.stderr
    assert {row["output"] for row in rows} == set(map(str, Path("out").iterdir()))
    assert len({row["output"] for row in rows}) == 2

    def refusal(*arguments):
        return project.refusal("explain", "run", "new/red/1.png", *arguments)

    assert "blue, green, red" in refusal("--class", "pink")
    assert "layers.2, layers.0" in refusal("--layer", "layers.4")
    assert "not an image" in refusal("data.npz")
    assert "cannot be made a folder" in refusal("-o", "data.npz")


def test_models_with_nothing_to_show_are_refused(project):
    Image.fromarray(pictures()[0][0]).save("a.png")
    project.config(pictures(), MLP, epochs=1)
    project.train()
    assert "convolves" in project.refusal("explain", "run", "a.png")
    project.config((pictures()[0], None), [conv(1, 1)], "autoencoder", epochs=1)
    project.train(out="coder")
    assert "autoencoder" in project.refusal("explain", "coder", "a.png")
