"""The classes that a task names with `lazy` exist, which no type checker can see."""

from typing import get_args

import pytest

from cnnctl.metrics.comparison import Comparison
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.recipes.base import Recipe
from cnnctl.tasks.reports.base import Report


@pytest.mark.parametrize("name", get_args(TaskName))
def test_each_task_names_a_recipe_a_report_and_a_comparison(name):
    task = task_named(name)
    assert isinstance(task.recipe(), Recipe)
    assert isinstance(task.report(), Report)
    assert isinstance(task.comparison(), Comparison)
