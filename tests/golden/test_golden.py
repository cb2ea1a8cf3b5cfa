"""No change of structure may move what the commands answer.

To accept a change that is meant, see `commands.py`.
"""

import pytest

from tests.golden.commands import CASES, read_answers, run_commands
from tests.inference.stored_runs import approximately


@pytest.mark.parametrize("case", CASES)
def test_the_commands_answer_as_they_did(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    assert run_commands(case) == approximately(read_answers(case))
