import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

from cnnctl.cli.options import parse_size
from tests.project import log, pictures, wait_for

PLAIN = "from cnnctl.cli.main import main; main()"
SLOW_TO_IMPORT = {
    *("huggingface_hub", "matplotlib", "tqdm", "tifffile", "multiprocessing"),
    *("clevercsv", "polars", "pyarrow", "numpy.random", "numpy.ma", "cnnctl.training.finishing"),
    *("filelock", "psutil"),
}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cnnctl", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage: cnnctl" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "pydantic", "tqdm", "matplotlib"))


def test_predicting_a_picture_imports_only_what_it_needs(project):
    images, labels = pictures()
    project.config((images, labels))
    project.train()
    Image.fromarray(images[0]).save("one.png")
    command = [sys.executable, "-X", "importtime", "-m", "cnnctl", "predict", "run", "one.png"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "PIL.Image" in loaded and not loaded & SLOW_TO_IMPORT


def test_setting_up_a_run_loads_no_picture_decoder():
    script = "import sys, cnnctl.runs.setup; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"PIL", "multiprocessing"} & set(loaded)


def test_only_tables_load_arrow(project):
    project.config(epochs=1)
    project.train()
    command = [sys.executable, "-X", "importtime", "-m", "cnnctl", "predict", "run", "data.npz"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports and "polars" not in imports


def test_a_terminal_gets_nested_bars_and_ctrl_c_keeps_the_work(project):
    termios = pytest.importorskip("termios", reason="Windows has no pseudo-terminals of this kind")
    project.config(epochs=1_000_000)
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {PLAIN}"
    process = project.start("train", "net.json", "--out", "run", script=script, stderr=terminal)
    os.close(terminal)
    shown = bytearray()

    def shows(text):
        shown.extend(os.read(screen, 65536))
        return text in shown

    wait_for(lambda: shows(b"batch/s, loss"))
    process.send_signal(signal.SIGINT)
    with suppress(OSError):
        wait_for(lambda: shows(b"--resume"))
    assert process.wait(60) == 130
    assert b"epochs:" in shown and b"batches:" in shown and b"Traceback" not in shown
    assert f"Stopped after step {log()[-1]['step']:,.0f}".encode() in shown
    assert project.json("evaluate", "run")["accuracy"] > 0.5
    assert Image.open("run/curves.png").size == (1000, 760)
    assert "mpi4py" not in Path("out.txt").read_text()


@pytest.mark.parametrize(
    ("text", "size"), [("64MB", 64e6), ("1.5 GiB", 1.5 * 2**30), ("2k", 2000), ("100", 100)]
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_size(text) == size
