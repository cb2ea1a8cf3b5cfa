"""The draft: the config that `init` is building, with the reason for each choice.

The draft holds the task and the data. The task's recipe (its procedure for choosing a model) adds
the network and the training settings, as a `Candidate`.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import in_archive, naming_archives
from cnnctl.data.config import PATH_KEYS
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.base import Task
from cnnctl.tasks.recipes.base import Candidate

Fields = dict[str, Any]


@dataclass
class Draft:
    """All of a config that the recipe does not choose. Paths are absolute until it is written."""

    task: TaskName = "classification"
    sources: dict[str, Fields] = field(default_factory=dict)
    """The config's entry for each split's data, such as `data.train`."""
    data: Fields = field(default_factory=dict)
    """The keys of the `data` section other than its sources."""
    choices: dict[str, str] = field(default_factory=dict)
    """What the user is told of each choice, by its subject."""
    reporter: Reporter = field(default_factory=Reporter)

    @property
    def task_object(self) -> Task:
        """The `Task` that `task` names."""
        return task_named(self.task)

    def explain(self, subject: str, choice: str) -> None:
        """Record a choice for the user. It replaces any on that subject, but trials accumulate."""
        if subject in self.choices and subject in ("tried", "not tried"):
            choice = f"{self.choices[subject]}\n{choice}"
        self.choices[subject] = naming_archives(choice)

    def data_section(self) -> Fields:
        return self.sources | self.data

    def written(self, candidate: Candidate, folder: Path) -> Fields:
        """Return the whole config with a candidate's settings, and paths relative to `folder`."""
        sources = {split: _written(source, folder) for split, source in self.sources.items()}
        return {
            "task": self.task,
            "data": sources | self.data | candidate.data,
            "network": _for_any_classes(candidate.network),
            "training": candidate.training,
        }


def _for_any_classes(network: Fields) -> Fields:
    """Leave a last dense layer's size to the data, so that the config survives a new class."""
    *hidden, last = network.get("layers") or [{}]
    is_plain = last.keys() == {"type", "units"}
    return network | {"layers": [*hidden, {"type": "dense"}]} if is_plain else network


def _written(source: Fields, folder: Path) -> Fields | str:
    """Return a source with relative paths, or just its path if it has no other keys."""
    paths = {key: nearby(in_archive(source[key]), folder) for key in PATH_KEYS if key in source}
    return paths["inputs"] if len(source) == 1 else source | paths


def nearby(path: str, folder: Path) -> str:
    """Return the path relative to `folder`, so that a project can move, unless it lies far away."""
    if Path(path).drive.lower() != folder.resolve().drive.lower():
        return path
    relative = Path(os.path.relpath(path, folder.resolve()))
    return relative.as_posix() if relative.parts.count("..") <= 2 else path
