"""A module for each task. A new one is that module and its name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # the command line lists the names without waiting for NumPy
    from cnnctl.tasks.base import Task

TaskName = Literal[
    "classification", "regression", "autoencoder", "multilabel", "anomaly", "segmentation"
]


def task_named(name: str) -> "type[Task]":
    """The class `Name` in the module `name`."""
    kind: type[Task] = getattr(import_module(f"{__name__}.{name}"), name.title())
    return kind
