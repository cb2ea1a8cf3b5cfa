"""`cnnctl summary`, which describes the layers of a config or of a saved model."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result, set_option
from cnnctl.core.errors import InputError


@click.command()
@click.argument("path", type=PATH, metavar="CONFIG|MODEL")
@set_option
@backend_options
@json_option
def summary(
    path: Path, overrides: tuple[str, ...], backend: str, threads: int | None, as_json: bool
) -> None:
    """Show each layer's shape, parameters, FLOPs and memory.

    FLOPs measure the arithmetic for one sample; a multiplication with its addition counts as two.
    """
    from cnnctl.api.summary import is_model, summarize
    from cnnctl.backends.select import select_backend
    from cnnctl.cli.console import Console
    from cnnctl.config.source import read_config
    from cnnctl.reporting.networks import format_summary
    from cnnctl.runs.model_file import load_model
    from cnnctl.runs.without_data import outline

    chosen = select_backend(backend, threads)
    if not is_model(path):
        source = read_config(path, overrides)
        with Console() as console, source.blamed():
            result = summarize(outline(source.config, console), source.config, chosen)
    elif overrides:
        raise InputError(f"changes a config, but {path} is a model", place="--set")
    else:
        result = summarize(load_model(path).spec, None, chosen)
    print_result(result, as_json, format_summary)
