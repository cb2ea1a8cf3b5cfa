"""Loading data to score, by the task that the preprocessing names."""

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.held_out import load_to_score
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.tasks import task_named


def load_held_out(form, held_out, given=None):
    return load_to_score(
        task_named(form.targets.task).targets, form, given, held_out, TrainingHistory(), Reporter()
    )


def load_labelled(form, inputs, targets=None):
    return load_held_out(
        form, None, SourceConfig(inputs=str(inputs), targets=targets and str(targets))
    )
