import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cnnctl
from tests.project import NORM_NET, arrays, meta, pictures, rewrite

MODEL = Path("run/model.npz")


@pytest.fixture
def trained(project):
    project.config(pictures(), NORM_NET, epochs=1)
    project.train()


def test_the_file_holds_named_float32_arrays_and_needs_nothing_else(trained):
    found = arrays(MODEL)
    assert {name: array.shape for name, array in found.items() if "batch_norm" not in name} == {
        "layers.0.weight": (3, 3, 1, 4),
        "layers.2.weight": (256, 2),
        "layers.2.bias": (2,),
    }
    assert {array.dtype for array in found.values()} == {np.dtype("float32")}
    fields = meta(MODEL)
    assert (fields["format"], fields["classes"]) == (3, ["0", "1"])
    assert fields["version"] == cnnctl.__version__
    MODEL.rename("moved.npz")
    Path("data.npz").unlink()
    native, reference = (
        cnnctl.load("moved.npz", backend=name).predict(pictures()[0])
        for name in ("native", "reference")
    )
    np.testing.assert_allclose(native, reference, atol=1e-5)


def with_meta(**fields):
    return lambda: rewrite(MODEL, meta=json.dumps(meta(MODEL) | fields))


def with_preprocessing(**fields):
    return lambda: with_meta(preprocessing=meta(MODEL)["preprocessing"] | fields)()


def with_targets(**fields):
    return lambda: with_preprocessing(targets=meta(MODEL)["preprocessing"]["targets"] | fields)()


def with_objective(**fields):
    return lambda: with_meta(objective=meta(MODEL)["objective"] | fields)()


def with_one_bit_changed():
    content = bytearray(MODEL.read_bytes())
    content[content.index(arrays(MODEL)["layers.2.weight"].tobytes())] ^= 1
    MODEL.write_bytes(content)


def with_an_unclosed_header():
    with zipfile.ZipFile(MODEL) as archive:
        member = archive.read("meta.npy")
    with zipfile.ZipFile(MODEL, "w") as archive:
        archive.writestr("meta.npy", member.replace(b"}", b" ", 1))


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (MODEL.unlink, "No such file"),
        (lambda: MODEL.write_bytes(b""), "not a whole"),
        (lambda: MODEL.write_bytes(MODEL.read_bytes()[:2000]), "not a whole"),
        (with_one_bit_changed, "Bad CRC"),
        (with_an_unclosed_header, "not a whole"),
        (lambda: MODEL.write_bytes(pickle.dumps({})), "not a whole"),
        (lambda: rewrite(MODEL, meta=np.array([{}], object)), "not a whole"),
        (lambda: rewrite(MODEL, meta="{"), "not a whole"),
        (lambda: rewrite(MODEL, meta=np.zeros(1)), "not a whole"),
        (lambda: np.savez(MODEL, x=np.zeros(3)), "has no `meta`"),
        (with_meta(format=9, version="9.0"), "has format 9 (from cnnctl 9.0)"),
        (with_meta(network=None), "meta.network: is damaged"),
        (with_meta(threshold=7), "`threshold` does not fit"),
        (with_preprocessing(mean=[1, 2]), "is damaged"),
        (with_preprocessing(shape=[]), "is damaged"),
        (with_preprocessing(low=[]), "`preprocessing` does not fit"),
        (with_meta(classes=["cat", "dog"]), "`classes` does not fit"),
        (with_targets(positive=7), "`preprocessing.targets` does not fit"),
        (with_targets(mean=[1.0]), "`preprocessing.targets` does not fit"),
        (with_objective(task="regression"), "`objective` does not fit"),
        (with_objective(loss="binary_cross_entropy"), "`objective` does not fit"),
        (with_objective(weighted=True), "`class_weights` does not fit"),
        (lambda: rewrite(MODEL, meta='{"by": "another tool"}'), "is not a cnnctl model"),
        (lambda: rewrite(MODEL, **{"layers.2.bias": [1e60, 0]}), "not finite"),
        (lambda: rewrite(MODEL, **{"layers.0.batch_norm.running_var": -np.ones(4)}), "negative"),
        (lambda: rewrite(MODEL, **{"layers.2.bias": np.zeros(3)}), "layers.2.bias: found [3]"),
        (lambda: rewrite(MODEL, **{"layers.2.bias": [np.nan, 0]}), "not finite"),
    ],
)
def test_a_spoilt_model_is_refused_by_name(project, trained, spoil, expected):
    spoil()
    message = project.refusal("predict", MODEL, "data.npz")
    assert message.startswith(f"{MODEL}: ") and expected in message
