"""Nothing outside tasks/ asks what kind of task it has, by name, by flag or by class."""

import ast
import inspect
from pathlib import Path
from typing import get_args

import pytest

import cnnctl
from cnnctl.tasks import TaskName, task_named
from cnnctl.tasks.base import Task

PACKAGE = Path(cnnctl.__file__).parent
NAMES = set(get_args(TaskName))
OWN_MODULES = tuple(f"cnnctl.tasks.{name}." for name in NAMES)
OPTIONAL_SETTINGS = {"cells"}
"""A target reader may lack these. They are handed on, since a test of them would be a flag."""


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


TASK_FILES = {path: parse(path) for path in (PACKAGE / "tasks").rglob("*.py")}
OTHER_FILES = {path: parse(path) for path in PACKAGE.rglob("*.py") if path not in TASK_FILES}


def classes_in(files):
    nodes = (node for tree in files.values() for node in ast.walk(tree))
    return [node for node in nodes if isinstance(node, ast.ClassDef)]


TASK_CLASSES = {node.name for node in classes_in(TASK_FILES)}


def is_task_name(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(is_task_name, node.elts))
    return isinstance(node, ast.Constant) and node.value in NAMES


def is_optional_setting(node):
    if isinstance(node, ast.UnaryOp):
        return is_optional_setting(node.operand)
    if isinstance(node, ast.BoolOp):
        return any(map(is_optional_setting, node.values))
    if not (isinstance(node, ast.Attribute) and node.attr in OPTIONAL_SETTINGS):
        return False
    return ast.unparse(node.value).endswith(("targets", "reader"))


def asks_for_the_task(node):
    match node:
        case ast.Compare(left=left, comparators=others):
            return any(map(is_task_name, [left, *others]))
        case ast.MatchValue(value=value):
            return is_task_name(value)
        case ast.Dict(keys=keys):
            return sum(map(is_task_name, keys)) > 1
        case ast.Import(names=names):
            return any(f"{each.name}.".startswith(OWN_MODULES) for each in names)
        case ast.ImportFrom(module=module, names=names):
            return any(f"{module}.{each.name}.".startswith(OWN_MODULES) for each in names)
        case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, kinds]):
            return any(getattr(each, "id", None) in TASK_CLASSES for each in ast.walk(kinds))
        case ast.If(test=test) | ast.IfExp(test=test):
            return is_optional_setting(test)
    return False


@pytest.mark.parametrize(
    "source",
    [
        "task.name == 'anomaly'",
        "name in ('regression', 'other')",
        "match name:\n case 'multilabel': pass",
        "{'regression': 1, 'anomaly': 2}",
        "from cnnctl.tasks import anomaly",
        "from cnnctl.tasks.segmentation.tiles import Tiles",
        "import cnnctl.tasks.regression",
        "isinstance(task, int | Segmentation)",
        "if found and not task.targets.cells: pass",
    ],
)
def test_each_way_of_asking_is_noticed(source):
    assert any(map(asks_for_the_task, ast.walk(ast.parse(source))))


def test_no_other_code_asks_for_the_task():
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path, tree in OTHER_FILES.items()
        for node in ast.walk(tree)
        if asks_for_the_task(node)
    ]
    assert not found


def test_tasks_and_the_classes_that_they_extend_have_no_flags():
    bases = {
        ast.unparse(getattr(base, "value", base))
        for node in classes_in(TASK_FILES)
        for base in node.bases
    }
    protocols = OTHER_FILES | {path: TASK_FILES[path] for path in PACKAGE.glob("tasks/**/base.py")}
    classes = [node for node in classes_in(protocols) if node.name in bases]
    assert {"Task", "TargetReader", "Solver", "Metrics"} <= {node.name for node in classes}
    flags = [
        f"{node.name}: {ast.unparse(line)}"
        for node in classes
        for line in node.body
        if (isinstance(line, ast.Assign) or ": ClassVar" in ast.unparse(line))
        and isinstance(getattr(getattr(line, "value", None), "value", None), bool)
    ]
    for task in (Task, *map(task_named, NAMES)):
        flags += [name for name, each in inspect.getmembers(task) if isinstance(each, bool)]
    assert not flags
