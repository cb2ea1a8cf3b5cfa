"""Options that several commands share, and the printing of their results."""

import glob
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


class NamedPath(click.Path):
    """Refuses the empty text of an unset shell variable, which would mean the working directory."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty; write . for the working directory", param, ctx)
        if isinstance(value, str) and not os.path.lexists(value):
            # Windows' shells leave `~` alone, and make `my data"` of "my data\".
            value = os.path.expanduser(value)  # noqa: PTH111 (never raises)
            if os.name == "nt" and '"' in (value := value.removesuffix('"')):
                self.fail(f"found {value}; leave out the \\ before a closing quote", param, ctx)
        return super().convert(value, param, ctx)


PATH = NamedPath(path_type=Path, readable=False)
"""Click does not check that the path exists, so that all faults of files are worded alike."""

port_option = click.option(
    "--port",
    type=int,
    default=8000,
    show_default=True,
    metavar="N",
    help="The port to listen on; 0 takes a free one.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object, for scripts."
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a config value for this call, as in training.epochs=3. Repeatable.",
)
tta_option = click.option(
    "--tta",
    is_flag=True,
    help="Average each answer over the flips and shifts that training used. This is slower, and "
    "often a little more accurate.",
)
threshold_option = click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The probability from which the positive class, each label or a detected object is "
    "chosen, or the score above which a sample is anomalous.  [default: the model's own]",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16", "auto"]),
    help="The number format of multiplications; auto is bfloat16 where that is faster.  "
    "[default: float32, or a config's training.precision]",
)


def table_options(command: Command) -> Command:
    """Add the options for reading a table. Each is named after a key of a source in the config."""
    sheet = click.option(
        "--sheet",
        metavar="NAME",
        help="A workbook's sheet, by name or position from 0.  [default: the one with the table]",
    )
    encoding = click.option(
        "--encoding",
        metavar="NAME",
        help="A table's encoding, such as cp1251.  [default: detected]",
    )
    order = click.option(
        "--day-first/--month-first",
        default=None,
        help="How to read a table's dates such as 01/02/2024.  [default: detected]",
    )
    return sheet(encoding(order(command)))


def backend_options(command: Command) -> Command:
    """Add `--backend` and `--threads`."""
    threads = click.option(
        "--threads",
        type=int,
        metavar="N",
        help="How many threads compute, and how many decode pictures.  "
        "[default: one for each physical core]",
    )
    backend = click.option(
        "--backend",
        type=click.Choice(["auto", "reference", "native", "cuda"]),
        default="auto",
        help="What computes: native uses the processor, cuda an NVIDIA GPU, and reference is slow "
        "and plain, for checking.  [default: auto, the fastest here]",
    )
    return backend(threads(command))


def model_options(command: Command) -> Command:
    """Add the options of the commands that run a saved model."""
    return threshold_option(tta_option(precision_option(backend_options(json_option(command)))))


def parse_size(text: str) -> int:
    """Return the bytes in a size such as `64MB` or `2GiB`."""
    match = SIZE.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise click.BadParameter(f"found {text!r}; write a size such as 64MB or 2GiB")
    power = " kmgt".index((match[2] or " ").lower())
    return math.ceil(float(match[1]) * math.pow(1024 if match[3] else 1000, power))


def with_wildcards(_context: object, _option: object, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """Expand `*` and `?`, which Windows' shells do not. Brackets are taken as part of a name."""
    return tuple(Path(each) for path in paths for each in _matches(str(path)) or [str(path)])


def _matches(pattern: str) -> list[str]:
    if not re.search("[*?]", pattern) or os.path.lexists(pattern):
        return []
    return sorted(glob.glob(pattern.replace("[", "[[]"), recursive=True))  # noqa: PTH207


def print_result(
    result: Mapping[str, Any], as_json: bool, format_text: Callable[[Mapping[str, Any]], str]
) -> None:
    """Print a command's result as JSON, or else as `format_text` words it."""
    click.echo(json.dumps(_plain(result), indent=2) if as_json else format_text(result))


def _plain(value: Any) -> Any:
    """Convert a value to what JSON can hold: paths become text, and NaN becomes null."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
