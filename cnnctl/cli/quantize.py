"""`cnnctl quantize`."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result


@click.command()
@click.argument("run", type=PATH)
@click.option("-o", "--output", type=PATH, help="The file to write.  [default: RUN/model-int8.npz]")
@backend_options
@json_option
def quantize(
    run: Path, output: Path | None, backend: str, threads: int | None, as_json: bool
) -> None:
    """Make a model smaller and faster, with 8-bit numbers.

    It is calibrated on the run's training data, and layers that would lose too much still run in
    float32. Both models are scored and timed. The new file works wherever a model does.
    """
    from cnnctl.api.quantize import quantize_run
    from cnnctl.cli.console import Console
    from cnnctl.reporting.networks import format_quantization

    with Console() as console:
        result = quantize_run(run, output, console.backend(backend, threads), console)
    print_result(result, as_json, format_quantization)
