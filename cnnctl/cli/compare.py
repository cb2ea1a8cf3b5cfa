"""`cnnctl compare`."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result, with_wildcards


@click.command()
@click.argument(
    "runs", type=PATH, nargs=-1, callback=with_wildcards, required=True, metavar="RUN RUN..."
)
@click.option("--data", type=PATH, help="Where the held-out data is now, if it has moved.")
@backend_options
@json_option
def compare(
    runs: tuple[Path, ...], data: Path | None, backend: str, threads: int | None, as_json: bool
) -> None:
    """Say how runs differ, and whether their scores differ by more than chance.

    Each run is tested against the first, on the samples that neither was trained on.
    """
    from cnnctl.api.compare import compare_runs
    from cnnctl.cli.console import Console
    from cnnctl.comparing.text import format_comparison

    with Console() as console:
        result = compare_runs(runs, data, console.backend(backend, threads), console)
    print_result(result, as_json, format_comparison)
