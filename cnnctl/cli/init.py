"""`cnnctl init`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import click

from cnnctl.cli.options import (
    PATH,
    backend_options,
    json_option,
    print_result,
    table_options,
)
from cnnctl.core.text import quoted
from cnnctl.tasks import TaskName

SIZE = r"[1-9][0-9]{0,7}"


def _parse_shape(_context: object, _option: object, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(rf"\[?{SIZE}([,x×]{SIZE}){{0,2}}\]?", text.replace(" ", "")):
        raise click.BadParameter(f"found {text!r}; write one to three sizes, such as 150,1")
    return tuple(map(int, re.findall(SIZE, text)))


@click.command()
@click.argument("data", type=PATH, required=False)
@click.option(
    "-o", "--output", type=PATH, default="config.json", show_default=True, help="The file to write."
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="COLUMN",
    help="A table's column to predict, by name or position from 0. Repeatable. "
    "For an array, the file of its targets.",
)
@click.option(
    "--task",
    type=click.Choice(get_args(TaskName)),
    help="What to learn.  [default: judged from the data]",
)
@click.option(
    "--test",
    type=PATH,
    metavar="DATA",
    help="Separate data to test on.  [default: the data's own test part, or else a fifth of it]",
)
@click.option(
    "--masks",
    type=PATH,
    help="The outlines to learn: a folder of masks or LabelMe files, or a COCO file.",
)
@click.option("--test-masks", type=PATH, help="The masks of the pictures in --test.")
@click.option(
    "--boxes",
    type=PATH,
    help="The boxes to learn: a folder of YOLO, VOC or LabelMe files, or a COCO, Label Studio or "
    "CSV file.",
)
@click.option("--test-boxes", type=PATH, help="The boxes of the pictures in --test.")
@click.option(
    "--void",
    multiple=True,
    metavar="VALUE",
    help="A mask value or colour that marks pixels to ignore in training and scoring. Repeatable.",
)
@click.option(
    "--input",
    "shape",
    callback=_parse_shape,
    metavar="SHAPE",
    help="A sample's shape, channels last, as in 150,1 or 64,64,3. Pictures are then learnt with "
    "no pretrained network, unless --backbone names one.  [default: judged from the data]",
)
@click.option(
    "--effort",
    type=click.Choice(["quick", "normal", "best"]),
    default="normal",
    show_default=True,
    help="How long to search for a network and to train it. More effort usually scores better.",
)
@click.option(
    "--backbone",
    "backbones",
    multiple=True,
    metavar="NAME",
    help="Try only this pretrained network, from Hugging Face or a folder. Repeatable. "
    "`none` uses no pretrained network.  [default: chosen by trials]",
)
@click.option(
    "--allow-shortcuts",
    is_flag=True,
    help="Go on even if a column, the files' format or their size gives the answer away.",
)
@click.option(
    "--manifest",
    type=PATH,
    metavar="FILE",
    help="Also write a table of the pictures that were found, to check or to correct.",
)
@click.option(
    "--example",
    metavar="NAME",
    help="Make data to try, and a config for it: shapes, trees or blight (class folders), "
    "washers (faults), pills (boxes), cells (masks), throws (a table), motors (signals) or spirals "
    "(arrays). The photos of `leaves` have no labels, and so get no config.",
)
@table_options
@backend_options
@json_option
def init(
    data: Path | None,
    output: Path,
    shape: tuple[int, ...] | None,
    effort: Literal["quick", "normal", "best"],
    backbones: tuple[str, ...],
    allow_shortcuts: bool,
    example: str | None,
    backend: str,
    threads: int | None,
    as_json: bool,
    **about_data: Any,
) -> None:
    """Look at data and write a config for it.

    DATA is a folder of pictures, a manifest (a table that lists pictures), a data.yaml, a table,
    or arrays. It tries a few networks on the training part, and writes the best one's config for
    `cnnctl train`. No file is ever overwritten.
    """
    from cnnctl.api.init import Request, write_config
    from cnnctl.cli.console import Console
    from cnnctl.drafting.examples import UNLABELLED, write_example

    if example == UNLABELLED and data is None:
        path, _ = write_example(UNLABELLED, output.parent)
        text = f"Wrote {path}, which has no labels yet:\n  cnnctl label {quoted(str(path))}"
        print_result({"data": path}, as_json, lambda _: text)
        return
    request = Request(data, example, about_data, shape, effort, backbones, allow_shortcuts)
    with Console() as console:
        result = write_config(request, output, console.backend(backend, threads), console)
    print_result(vars(result), as_json, _format_result)


def _format_result(result: Mapping[str, Any]) -> str:
    from cnnctl.figures.tables import printable

    choices = [
        f"  {'' if index else subject:13}{printable(line)}"
        for subject, text in result["choices"].items()
        for index, line in enumerate(text.split("\n"))
    ]
    return "\n".join(
        [
            f"Wrote {result['config']}",
            *choices,
            f"Training will take about {_format_duration(result['estimated_seconds'])} here:",
            f"  cnnctl train {quoted(str(result['config']))}",
        ]
    )


def _format_duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} hours"
    if seconds >= 90:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
