"""The whole config."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from cnnctl.core.strict import StrictModel
from cnnctl.data.config import DataConfig
from cnnctl.network.config import NetworkConfig
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.base import Task
from cnnctl.training.config import TrainingConfig


class Config(StrictModel):
    """What cnnctl trains, on which data, and how. Paths count from the config's folder."""

    schema_address: str | None = Field(default=None, alias="$schema", exclude_if=lambda _: True)
    """Where an editor finds this schema; cnnctl ignores it."""
    task: TaskName = "classification"
    """What is predicted: one class for each sample (`classification`), numbers (`regression`), the
    input itself (`autoencoder`), any number of labels (`multilabel`), whether a sample is unlike
    the good ones (`anomaly`), a class for each pixel (`segmentation`), or a box for each object
    (`detection`)."""
    data: DataConfig | None = None
    """Where the data is, and how it is split. Only `profile`, `summary` and `check` can do
    without."""
    network: NetworkConfig
    """The layers of the network, and any pretrained one that it builds on."""
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    """The length of training, its optimizer and its loss. All of it has defaults."""

    @property
    def task_object(self) -> Task:
        """The `Task` that `task` names."""
        return task_named(self.task)

    def resolved(self, folder: Path) -> Self:
        """Return this config with its paths made absolute, counting from `folder`."""
        network = self.network.resolved(folder)
        data = self.data.resolved(folder) if self.data else None
        return self.model_copy(update={"network": network, "data": data})

    def written(self) -> dict[str, Any]:
        """Return the fields as a config file holds them."""
        return self.model_dump(mode="json", exclude_none=True)
