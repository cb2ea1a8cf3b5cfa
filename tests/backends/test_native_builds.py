"""The kernels built in other ways: under sanitizers, for Arm, and with 16 lanes on any processor.

Each build takes up to a minute, so these run only with `pytest -m builds`.
"""

import io
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from cnnctl.backends.base import dtype_of
from cnnctl.backends.fields import native_header
from cnnctl.backends.native import _engine
from cnnctl.backends.native.layout import describe
from cnnctl.program.primitives import Attention
from tests.backends.branches import branch_trials
from tests.backends.isolation import (
    case_trials,
    int8_attention_trials,
    int8_trials,
    rounded_trials,
    update_trials,
)
from tests.backends.lone import lone_trials
from tests.cases import FEEDS, LARGE, LAYERS, LOSSES, random_cases

pytestmark = pytest.mark.builds

NATIVE = Path(__file__).parents[2] / "cnnctl/backends/native"
ENGINE = [
    Path(__file__).with_name("runner.c"),
    *(NATIVE / "engine" / name for name in ("call.c", "platform.c", "thread_pool.c", "program.c")),
]
VARIANTS = sorted(NATIVE.glob("variants/*.c"))
FILES = {"avx512bf16": "avx512_bfloat16", "avx512": "avx512", "avx2": "avx2", "": "baseline"}
"""How the names of variants begin, and the file that has them. The first that fits counts."""
SANITIZERS = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
FLAGS = ["-std=gnu11", "-pthread", "-ffp-contract=fast", "-Wall", "-Wextra", "-Werror"]
THREADS = 3  # as in runner.c


@pytest.fixture(scope="module")
def trials():
    cases = [*LAYERS.values(), *LOSSES.values(), *FEEDS.values(), *LARGE.values()]

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(random_cases())
    def collect(case):
        cases.append(case)

    collect()
    of_cases = (trial for case in cases for trial in case_trials(case))
    rounded = (trial for case in LARGE.values() for trial in rounded_trials(case))
    made = [
        *int8_trials(),
        *int8_attention_trials(),
        *update_trials(),
        *branch_trials(),
        *lone_trials(),
    ]
    return [*rounded, *made, *of_cases]


def build(folder, compiler, *flags, files=("baseline",)):
    """Compile only these files of variants, to save time. The first stands in for the others."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    (folder / "fields.h").write_text(native_header())
    left_out = [stem for stem in FILES.values() if stem not in files]
    absent = [*left_out, *(f"{stem}_vnni" for stem in left_out)]
    flags += tuple(f"-D{name}_variant={files[0]}_variant" for name in absent)
    sources = [path for path in VARIANTS if path.stem not in left_out] + ENGINE

    def run(*arguments):
        subprocess.run([compiler, *FLAGS, "-I.", *flags, *arguments], cwd=folder, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source: run("-c", source), sources))
    run(*folder.glob("*.o"), "-lm", "-o", "runner")
    return folder / "runner"


def encode(trial):
    primitive, step = trial.primitive, trial.step
    fields = describe(primitive, trial.capacity, THREADS)
    header = [type(primitive).__name__, len(fields), len(trial.before), *step[:3]]
    for name, value in fields.items():
        header += [name, int(value) if isinstance(value, bool) else value]
    yield " ".join(map(str, header)).encode()
    for name, values in trial.before.items():
        yield f" {name} {values.nbytes}\n".encode() + values.tobytes()


def check(trials, *command):
    stream = b"".join(piece for trial in trials for piece in encode(trial))
    answers = io.BytesIO(
        subprocess.run(command, input=stream, stdout=subprocess.PIPE, check=True).stdout
    )
    for trial in trials:
        found = {}
        for name, expected in trial.after.items():
            dtype = dtype_of(trial.primitive.operands()[name])
            found[name] = np.frombuffer(
                answers.read(expected.size * dtype.itemsize), dtype
            ).reshape(expected.shape)
        # Which algorithm ran is not known here, so bfloat16 gets the loosest one's bound.
        is_loose = getattr(trial.primitive, "bfloat16", False) or (
            isinstance(trial.primitive, Attention) and trial.primitive.int8
        )
        trial.check(found, 0.05 if is_loose else 1e-4)


def distinct_variants():
    """The variant with bfloat16 has all the code of plain AVX-512 but for that type's imitation,
    which the narrower variants run."""
    usable = _engine.variants()
    return [name for name in usable if name != "avx512" or "avx512bf16" not in usable]


def check_variants(folder, trials, names, compiler, *flags):
    if not names:
        pytest.skip("this processor runs only one variant")
    files = [next(FILES[start] for start in FILES if name.startswith(start)) for name in names]
    runner = build(folder, compiler, "-O1", "-DUNROLLED=", *flags, files=files)
    for name in names:
        check(trials, runner, str(_engine.variants().index(name)))


def test_the_best_variant_under_sanitizers(tmp_path, trials):
    check_variants(tmp_path, trials, distinct_variants()[:1], "cc", *SANITIZERS)


def test_the_narrower_variants_under_sanitizers(tmp_path, trials):
    check_variants(tmp_path, trials, distinct_variants()[1:], "cc", *SANITIZERS)


def test_sixteen_lanes_without_avx512(tmp_path, trials):
    flags = "-O1", "-DUNROLLED=", "-DTEST_SIXTEEN_LANES", "-Wno-psabi"
    check(trials, build(tmp_path, "cc", *flags), "0")


def test_the_other_architecture_under_emulation(tmp_path, trials):
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    if not shutil.which(f"qemu-{other}"):
        pytest.skip(f"qemu-{other} is not installed")
    runner = build(tmp_path, f"{other}-linux-gnu-gcc", "-O3", "-static", files=[*FILES.values()])
    check(trials, f"qemu-{other}", runner, "0")
    check(
        [*int8_trials(), *int8_attention_trials()], f"qemu-{other}", runner, "1"
    )  # Arm's has no dot product.


def test_clang(tmp_path, trials):
    check_variants(tmp_path, trials, distinct_variants(), "clang", "-O2")
