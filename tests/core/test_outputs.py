import os
import shutil
from pathlib import Path

import pytest

from cnnctl.core.errors import InputError
from cnnctl.core.outputs import check_output_path, write_output

pytestmark = pytest.mark.usefixtures("project")
OUT = Path("out.csv")


def write(content, path=OUT):
    check_output_path(path, ".csv")
    with write_output(path) as file:
        file.write(content)


def test_an_output_is_replaced_until_it_is_edited():
    OUT.touch()
    write(b"first")
    write(b"second")
    assert sorted(each.name for each in Path().iterdir()) == [".cache", "out.csv"]
    OUT.write_bytes(b"sekond")
    with pytest.raises(InputError, match="not replaced"):
        check_output_path(OUT, ".csv")


def test_an_output_may_move_but_a_copy_under_another_name_is_the_users():
    write(b"first")
    Path("moved").mkdir()
    write(b"second", Path(shutil.copy(OUT, "moved")))
    with pytest.raises(InputError, match="not replaced"):
        write(b"second", Path(shutil.copy(OUT, "kept.csv")))


def test_without_a_cache_an_output_is_written_but_not_replaced():
    Path(".cache").touch()
    write(b"first")
    with pytest.raises(InputError, match="not replaced"):
        write(b"second")
    assert OUT.read_bytes() == b"first"


def test_a_file_that_is_saved_during_the_work_stays():
    with pytest.raises(InputError, match="not replaced"), write_output(OUT) as file:
        file.write(b"ours")
        OUT.write_bytes(b"notes")
    assert OUT.read_bytes() == b"notes"


def test_what_killed_commands_left_is_cleared():
    names = (".out.csv.0123abcd", ".old.csv.0123abcd", ".busy.csv.0123abcd", ".mine")
    own, old, busy, mine = paths = [Path(f"{name}.partial") for name in names]
    for path in paths:
        path.touch()
    for path in (old, mine):
        os.utime(path, (0, 0))
    write(b"first")
    assert not own.exists() and not old.exists() and busy.exists() and mine.exists()
