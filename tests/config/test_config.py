import json
from pathlib import Path

import numpy as np
import pytest

from cnnctl import InputError
from cnnctl.config.document import format_config
from cnnctl.config.json_schema import config_schema
from cnnctl.config.source import read_config
from tests.project import ROOT, slashed

TEXT = """{
  "$schema": "schema.json",
  "data": {"train": "data.npz"},
  "network": {
    "layers": [
      {"type": "conv", "filters": 4, "kernel": 3},
      {"type": "residual", "layers": [
        {"type": "dropout", "rate": 0.5}
      ]},
      {"type": "dense"}
    ]
  },
  "training": {"epochs": 2, "optimizer": "sgd"}
}
"""


@pytest.fixture
def read(project):
    def read(text=TEXT, *overrides, encoding="utf-8"):
        Path("folder").mkdir(exist_ok=True)
        Path("folder/net.json").write_bytes(text.encode(encoding))
        return read_config("folder/net.json", overrides).config

    return read


def message_of(read, *arguments):
    with pytest.raises(InputError) as caught:
        read(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"kernel": 3}', '"kernel": 3,}', "remove the comma"),
        ('"epochs": 2,', '"epochs": 2', "line 13, column 28: is not valid JSON"),
        ('"epochs": 2,', '"epochs": 2, // few', "JSON has no comments"),
        ('"epochs": 2,', '"epochs": 2,\n"epochs": 3,', "training.epochs (line 14): is a repeated"),
        (
            '"epochs"',
            '"epoch"',
            'training.epoch (line 13): is an unknown key; did you mean "epochs"',
        ),
        ('"epochs"', '"learning_rate"', 'it belongs inside "optimizer"'),
        (
            '"filters"',
            '"filter"',
            'layers[0].filter (line 6): is an unknown key; did you mean "filt',
        ),
        ('"filters": 4, ', "", "network.layers[0].filters (line 6): is missing"),
        ('"kernel": 3', '"kernel": 0', "network.layers[0].kernel (line 6): found 0; use 1 or more"),
        ('"kernel": 3', '"kernel": [3, 0]', "network.layers[0].kernel[1] (line 6): found 0"),
        ('"kernel": 3', '"kernel": "3"', 'found "3"; use a whole number or a list'),
        (
            "0.5",
            "1.5",
            "network.layers[1].layers[0].rate (line 8): found 1.5; use a number below 1",
        ),
        ('"rate"', '"dropout"', "network.layers[1].layers[0].dropout (line 8): is an unknown key"),
        (
            '"conv"',
            '"conv2d"',
            '.type (line 6): found the unknown type "conv2d"; did you mean "conv"',
        ),
        ('{"type": "dense"}', "{}", 'network.layers[2] (line 10): found {}, which has no "type"'),
        ('"sgd"', '"sdg"', "training.optimizer (line 13): found the unknown type"),
        ('"sgd"', '{"lr": 1}', 'did you mean "learning_rate"'),
        ('"sgd"', '{"learning_rate": NaN}', "found NaN; use a finite number"),
        ('"sgd"', '{"type": "sgd", "nesterov": true}', "needs a `momentum`"),
        ('"data.npz"', "3", "data.train (line 3): found 3; use a path"),
        ('"epochs": 2', '"epochs": 2, "iterations": 5', "not both"),
        ('"epochs": 2', '"epochs": true', "found true; use a whole number"),
        ('"epochs": 2', f'"epochs": {"9" * 5000}', "training.epochs (line 13)"),
        (TEXT, "", "is empty"),
        (TEXT, "[1]", "a config is an object"),
        (TEXT, TEXT[:100], "is not valid JSON"),
        (TEXT, "[" * 100_000, "nested past the limit"),
        (TEXT, "[" * 50 + "]" * 50, "nested past the limit"),
        (TEXT, " " * 2_000_001, "past the limit of 2 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_one_message_with_its_place(read, old, new, expected):
    message = message_of(read, TEXT.replace(old, new))
    assert slashed(message).startswith("folder/net.json: ") and expected in message
    assert "\n" not in message


def faults_of(read, *arguments):
    with pytest.raises(InputError) as caught:
        read(*arguments)
    return [fault.place for fault in caught.value.faults]


def test_all_faults_come_at_once_in_the_order_of_their_lines(project, read):
    text = TEXT.replace('"filters": 4, "kernel": 3', '"filter": 4, "kernel": [3, 0]')
    text = text.replace("0.5", "1.5").replace('"sgd"', '"sdg"').replace('"$schema"', '"tsak"')
    assert faults_of(read, text, "data.train_rate=7") == [
        "tsak (line 2)",
        "data.train_rate",
        "network.layers[0].kernel[1] (line 6)",
        "network.layers[0].filter (line 6)",
        "network.layers[1].layers[0].rate (line 8)",
        "training.optimizer (line 13)",
    ]
    result = project.run("summary", "folder/net.json", "--json", code=2)
    heading, *lines = slashed(result.stderr).splitlines()
    assert heading == "Error: the config has 5 faults:" and not result.stdout
    assert len(lines) == 5 and all(line.startswith("  folder/net.json: ") for line in lines)


@pytest.mark.parametrize(
    ("network", "places"),
    [
        ({"model": {"layers": []}}, ["model"]),
        ({"layers": [{"type": "dense"}]}, ["layers"]),
        ({"network": {"pretraind": "a/b", "freeze": 1}}, ["network.pretraind"]),
        ({"network": {"zzz": 1}}, ["network.layers", "network.zzz"]),
        (
            {"network": {"layers": [{"type": "dense", "batch_norm": {"eps": 1, "momentum": 2}}]}},
            ["network.layers[0].batch_norm.momentum", "network.layers[0].batch_norm.eps"],
        ),
    ],
)
def test_what_only_follows_from_another_fault_is_not_listed(network, places):
    assert faults_of(read_config, network) == places


def test_the_list_of_faults_is_bounded():
    message = message_of(read_config, {"network": {"layers": [{"type": "conv"}] * 1000}})
    assert message.startswith("the config has more than 20 faults") and message.count("\n") == 20


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(read, encoding):
    assert read(TEXT.replace("\n", "\r\n"), encoding=encoding) == read()


def test_a_number_is_whole_however_it_is_written(read):
    assert read(TEXT.replace('"epochs": 2', '"epochs": 1e2')).training.epochs == 100


def test_overrides_reach_into_lists_shorthands_and_absent_sections(read):
    config = read(
        TEXT,
        "network.layers[0].kernel=[1, 5]",
        "network.layers[-1].units=3",
        "training.optimizer.momentum=0.9",
        "training.schedule.warmup_steps=7",
        "training.iterations=9",
        "data.train.target=species",
    )
    training, layers = config.training, config.network.layers
    assert (layers[0].kernel, layers[2].units) == ([1, 5], 3)
    assert (training.optimizer.type, training.optimizer.momentum) == ("sgd", 0.9)
    assert (training.epochs, training.iterations, training.schedule.warmup_steps) == (None, 9, 7)
    assert config.data.train.target == "species"


def test_paths_count_from_the_file_unless_typed_on_the_command_line(read):
    config = read(TEXT, "data.train.targets=y.npy", "data.test=t.npz", "network.weights=m.npz")
    here = Path.cwd().resolve()
    assert config.data.train.inputs == str(here / "folder/data.npz")
    assert config.data.train.targets == str(here / "y.npy")
    assert config.data.test.inputs == str(here / "t.npz")
    assert config.network.weights == str(here / "m.npz")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("training.epochs", "write KEY=VALUE"),
        ("training.epochs=many", 'training.epochs: found "many"'),
        ("trainig.epochs=1", 'did you mean "training"'),
        ("network.layers[9].units=1", "has 3 items"),
        ("network.layers.units=1", "is a list"),
        ("training.epochs.x=1", "training.epochs: is 2"),
    ],
)
def test_a_bad_override_is_blamed_rather_than_the_file(read, override, expected):
    message = message_of(read, TEXT, override)
    assert message.startswith("--set: ") and expected in message


def test_a_dictionary_may_hold_paths_tuples_and_numpy_numbers(project):
    network = {"input": (2,), "layers": ({"type": "dense", "units": np.int64(3)},)}
    config = read_config({"data": {"train": Path("x.npz")}, "network": network}).config
    assert config.network.input == [2] and config.network.layers[0].units == 3


def test_a_written_config_reads_back_the_same(read):
    config = read()
    assert read(format_config(config.written())).written() == config.written()


def test_the_schema_describes_every_field(project):
    schema = json.loads(project.run("schema").stdout)
    assert schema == config_schema()
    for name, section in [("config", schema), *schema["$defs"].items()]:
        assert section["additionalProperties"] is False
        for key, field in section["properties"].items():
            assert field.get("description"), f"{name}.{key}"


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.json")), ids=lambda p: p.name)
def test_each_shipped_config_works(project, path):
    data = Path(read_config(path).config.data.train.inputs)
    if data.is_file():
        result = project.json("train", path, "--set", "training.iterations=2")
        assert np.isfinite(result["test"]["loss"])
    else:
        assert project.json("summary", path)["parameters"] > 200_000


@pytest.mark.parametrize(
    ("override", "remedy"),
    [
        ("training.optimizer.learning_rate=.01", "write 0.01"),
        ("network.layers[1].activation=softmax", "remove it"),
    ],
)
def test_habits_from_python_get_their_own_remedy(project, override, remedy):
    project.config()
    assert remedy in project.refusal("summary", "net.json", "--set", override)
