"""Loading data to score, by the task that the preprocessing names."""

from cnnctl.data import held_out
from cnnctl.tasks import task_named


def load_held_out(preprocessing, *arguments):
    return held_out.load_held_out(task_named(preprocessing.targets.task), preprocessing, *arguments)


def load_labelled(preprocessing, *arguments):
    return held_out.load_labelled(task_named(preprocessing.targets.task), preprocessing, *arguments)
