"""Whatever befalls a config or a model file, a command gives a result or one message."""

import copy
import json
import shutil
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import pytest
from click.testing import CliRunner

from cnnctl.cli.main import main
from tests.inference.stored_runs import data_in
from tests.project import meta, rewrite

FORMAT_2 = Path(__file__).parent / "inference" / "format-2"
STORED = sorted(path.parent for path in FORMAT_2.glob("*/model.npz"))
TRIES = 10
ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 0.5, 1e-320, 1e308, -1e308, 2**31, 10**30),
    *(float("nan"), float("inf"), "", " ", "1", "auto", "..", "a\0b", "\ud800", "x" * 5000),
    *([], [[]], [0], [-1, 2], [None], [""], [1, 1, 1, 1, 1], {}, {"type": "dense"}, {"": {}}),
]


def places(value):
    """Each container within `value`, with a key of it. Of a long list, only the first few."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 6)):
            yield value, key
            yield from places(value[key])


def mangle_fields(fields, random):
    """Drops one value, repeats it, or puts an odd or a misplaced one there."""
    fields = copy.deepcopy(fields)
    (holder, key), (other, other_key) = random.choices(list(places(fields)), k=2)
    chance = random.random()
    if chance < 0.15:
        del holder[key]
    elif chance < 0.25 and isinstance(holder[key], list):
        holder[key] *= 2
    else:
        holder[key] = copy.deepcopy(other[other_key] if chance < 0.4 else random.choice(ODD_VALUES))
    return json.dumps(fields)


def mangle_bytes(content, random):
    start = random.choice([random.randrange(len(content)), -random.randint(1, 200)]) % len(content)
    end = start + random.choice([1, 1, 4, len(content)])
    return content[:start] + random.randbytes(random.choice([0, 1, 1, 4])) + content[end:]


def mangle_archive(path, random):
    chance = random.random()
    if chance < 0.65:
        rewrite(path, meta=mangle_fields(meta(path), random))
    elif chance < 0.75:
        path.write_bytes(mangle_bytes(path.read_bytes(), random))
    elif chance < 0.85:  # inside a member, whose checksum is then right
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = random.choice(list(members))
        members[name] = mangle_bytes(members[name][:128], random) + members[name][128:]
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with np.load(path) as file:
            array = file[name := random.choice(file.files)]
        retyped = [
            np.zeros(array.shape, kind) for kind in ("U2", "c8", "?", "M8[s]", ">f8", "i1,i1")
        ]
        rewrite(path, **{name: random.choice([array[None], array.ravel()[:0], 7, *retyped])})


def exit_code(*arguments):
    """2 for a refusal. A config may also be one that diverges, which is 1 with its own message."""
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    if "diverged" not in result.stderr:
        assert result.exit_code in (0, 2), result.output
    assert ("Error:" in result.stderr) == bool(result.exit_code)
    return result.exit_code


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, project):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return request.param


def try_config(stored, seed):
    random, fields = (
        Random(f"{stored.name} {seed}"),
        meta(stored / "checkpoint.npz")["run"]["config"],
    )
    fields["data"]["train"] = json.loads((stored / "net.json").read_text())["data"]["train"]
    if random.random() < 0.85:
        Path("net.json").write_text(mangle_fields(fields, random))
    else:
        Path("net.json").write_bytes(mangle_bytes(json.dumps(fields).encode(), random))
    return exit_code("train", "net.json", "--threads=1", "--set=training.iterations=2")


def try_model(stored, seed):
    random = Random(f"{stored.name} {seed}")
    mangle_archive(Path(shutil.copy(stored / "model.npz", "model.npz")), random)
    command = random.choice(["predict", "predict", "evaluate", "export"])
    return exit_code(command, "model.npz", *([] if command == "export" else [data_in(stored)]))


def try_checkpoint(stored, seed):
    Path(run := f"run-{seed}").mkdir()
    mangle_archive(
        Path(shutil.copy(stored / "checkpoint.npz", run)), Random(f"{stored.name} {seed}")
    )
    options = "--threads=1", "--set=training.iterations=8", "--resume"
    return exit_code("train", "net.json", "--out", run, *options)


@pytest.mark.parametrize("attempt", [try_config, try_model, try_checkpoint])
def test_a_mangled_file_gives_a_result_or_a_message(stored, attempt):
    assert 2 in {attempt(stored, seed) for seed in range(TRIES)}


def test_a_target_with_next_to_no_deviation_is_still_written(project):
    stored = FORMAT_2 / "amounts"
    fields = meta(shutil.copy(stored / "model.npz", "model.npz"))
    fields["preprocessing"]["targets"]["deviation"][0] = 1e-320
    rewrite("model.npz", meta=json.dumps(fields))
    assert exit_code("predict", "model.npz", data_in(stored)) == 0
