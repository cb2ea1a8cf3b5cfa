"""The trials so far, as lines of JSON beside the output, from which a search continues."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cnnctl.core.errors import InputError
from cnnctl.core.files import replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import counted
from cnnctl.core.version import VERSION
from cnnctl.runs.model_file import model_path
from cnnctl.runs.setup import Setup
from cnnctl.tuning.design import Design

SUFFIX = ".trials.jsonl"


class Subject(StrictModel):
    """The first line: what the trials are of."""

    version: str
    config: str
    data: str


class Trial(StrictModel):
    state: Literal["complete", "pruned", "failed"]
    design: list[float] = Field(min_length=3, max_length=3)
    point: dict[str, float | str]
    changes: dict[str, int | float | str | dict[str, float | str]]
    seconds: float
    reason: str | None = None
    """Why it failed."""
    scores: dict[str, float] = Field(default={})
    blocks: list[float] = Field(default=[])
    """What each block of the scored samples adds to the mean loss."""
    stages: list[float] = Field(default=[])
    """The loss at each point where it could have been pruned."""
    rungs: dict[str, float] = Field(default={})
    """What the pruner noted of it."""

    @property
    def loss(self) -> float:
        return self.scores["loss"]

    @property
    def made_by(self) -> Design:
        return Design(int(self.design[0]), *self.design[1:])

    def described(self, number: int) -> dict[str, Any]:
        """As the user sees it."""
        shown = ("state", "changes", "reason", "seconds")
        scores = self.scores and self.scores | {"samples": int(self.scores["samples"])}
        return {"trial": number, "scores": scores or None} | {k: getattr(self, k) for k in shown}


def journal_path(output: Path) -> Path:
    return output.with_name(output.stem + SUFFIX)


def subject_of(setup: Setup) -> Subject:
    config, dataset = setup.config, setup.dataset
    data = hashlib.sha256(dataset.fingerprint.encode() + dataset.train.group_ids.tobytes())
    if dataset.times is not None:
        data.update(dataset.times.tobytes())
    if config.network.weights:
        data.update(model_path(Path(config.network.weights)).read_bytes())
    written = hashlib.sha256(json.dumps(config.written()).encode())
    return Subject(version=VERSION, config=written.hexdigest()[:32], data=data.hexdigest()[:32])


class Journal:
    def __init__(self, path: Path, subject: Subject, reporter: Reporter) -> None:
        """Earlier trials are replaced only when the first new one is added."""
        self._path, self._subject, self._is_open = path, subject, False
        self.trials: list[Trial] = []
        if not path.exists():
            return
        first, *lines = path.read_bytes().splitlines() or [b""]
        try:
            earlier = Subject.model_validate(json.loads(first))
        except ValueError:
            message = "is not a record of trials; remove it, or choose another output with -o"
            raise InputError(message, file=path) from None
        if earlier != subject:
            keys = (key for key, value in vars(subject).items() if value != getattr(earlier, key))
            reporter.notice(
                f"The {next(keys)} has changed since {path} was begun; the search starts anew."
            )
            return
        for line in lines:
            try:
                self.trials.append(Trial.model_validate(json.loads(line)))
            except ValueError:  # a process that is killed may leave half a line
                break
        reporter.status(f"Continuing after {counted(len(self.trials), 'trial')} in {path}.")

    def add(self, trial: Trial) -> None:
        if not self._is_open:
            with replace_atomically(self._path) as file:
                file.writelines(map(_line, [self._subject, *self.trials]))
            self._is_open = True
        self.trials.append(trial)
        with self._path.open("ab") as file:
            file.write(_line(trial))


def _line(record: StrictModel) -> bytes:
    return record.model_dump_json(exclude_none=True).encode() + b"\n"
