"""A config in the making, with the reason for each choice."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cnnctl.core.arrays import Shape
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import in_archive, naming_archives
from cnnctl.data.config import PATH_KEYS
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.data.loading import Dataset
from cnnctl.inference.spec import Model
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.base import Task

Fields = dict[str, Any]
Effort = Literal["quick", "normal", "best"]


class Start(NamedTuple):
    """A trial's model, which training starts from, and what it has learnt from."""

    model: Model
    history: TrainingHistory


@dataclass
class Draft:
    """Its paths are absolute until it is written."""

    task: TaskName = "classification"
    sources: dict[str, Fields] = field(default_factory=dict)
    data: Fields = field(default_factory=dict)
    """The keys of the `data` section other than its sources."""
    network: Fields = field(default_factory=dict)
    training: Fields = field(default_factory=dict)
    backbone: Backbone | None = None
    """The pretrained network to start from."""
    named_backbones: tuple[Backbone, ...] = ()
    """Those of `--backbone`. If there are any, no other may be tried."""
    may_resize: bool = False
    """Not where the user stated a shape, or where the samples are flat rows."""
    choices: list[tuple[str, str]] = field(default_factory=list)
    effort: Effort = "normal"
    """How much time the recipe may take."""
    start: Start | None = None
    seconds: float | None = None
    """What training will take, where the recipe has measured it."""
    reporter: Reporter = field(default_factory=Reporter)
    loader: Callable[["Draft", Shape | None], Dataset] | None = None

    def reload(self, shape: Shape | None) -> Dataset:
        """The data in this shape, as the draft's `data` and `backbone` now ask for it."""
        assert self.loader is not None
        return self.loader(self, shape)

    @property
    def kind(self) -> Task:
        return task_named(self.task)

    def explain(self, subject: str, choice: str) -> None:
        """A later choice replaces an earlier one, except that trials add a line each."""
        self.choices.append((subject, naming_archives(choice)))

    def explained(self) -> dict[str, str]:
        texts: dict[str, str] = {}
        for subject, choice in self.choices:
            adds = subject in texts and subject in ("tried", "not tried")
            texts[subject] = f"{texts[subject]}\n{choice}" if adds else choice
        return texts

    def data_section(self) -> Fields:
        return self.sources | self.data

    def written(self, folder: Path) -> Fields:
        """The config as a file in `folder` holds it."""
        sources = {role: _written(source, folder) for role, source in self.sources.items()}
        return {
            "task": self.task,
            "data": sources | self.data,
            "network": self.network,
            "training": self.training | ({"precision": "auto"} if self.kind.has_gradients else {}),
        }


def _written(source: Fields, folder: Path) -> Fields | str:
    paths = {key: nearby(in_archive(source[key]), folder) for key in PATH_KEYS if key in source}
    return paths["inputs"] if len(source) == 1 else source | paths


def nearby(path: str, folder: Path) -> str:
    """Relative, so that a project can move, unless the data lives far from it."""
    if Path(path).drive.lower() != folder.resolve().drive.lower():
        return path
    relative = Path(os.path.relpath(path, folder.resolve()))
    return relative.as_posix() if relative.parts.count("..") <= 2 else path
