"""Finds a task by its name. To add a task, write its module here and list it in `TaskName`."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # The command line lists the tasks' names without importing NumPy.
    from cnnctl.inference.spec import ModelSpec
    from cnnctl.tasks.base import Task

TaskName = Literal[
    "classification", "regression", "autoencoder", "multilabel", "anomaly", "segmentation",
    "detection",
]  # fmt: skip


@cache
def task_named(name: str) -> "Task":
    """Return the task that the class `Name` in the module `name` defines."""
    task: Task = getattr(import_module(f"{__name__}.{name}"), name.title())()
    return task


def task_of(spec: "ModelSpec") -> "Task":
    """Return the task that a model was made for."""
    return task_named(spec.targets.task)
