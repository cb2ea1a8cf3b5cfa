"""`cnnctl train`."""

from pathlib import Path

import click

from cnnctl.cli.options import PATH, backend_options, json_option, print_result, set_option


@click.command()
@click.argument("config", type=PATH)
@click.option(
    "--out", type=PATH, metavar="DIR", help="The run folder to write.  [default: runs/<config>]"
)
@set_option
@click.option("--resume", is_flag=True, help="Continue the run in --out from where it stopped.")
@backend_options
@json_option
def train(
    config: Path,
    out: Path | None,
    overrides: tuple[str, ...],
    resume: bool,
    backend: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Train a network and write a run folder.

    CONFIG is a JSON file, such as `cnnctl init` writes. The folder gets the model, its scores and
    a report. Ctrl-C stops after the current step and keeps the model so far. Under mpiexec or
    srun, the processes train one model together.
    """
    from dataclasses import asdict
    from functools import partial

    from cnnctl.api.train import Trainer
    from cnnctl.backends.select import select_backend
    from cnnctl.cli.console import Console
    from cnnctl.cli.launch import joined_ranks
    from cnnctl.config.source import read_config
    from cnnctl.reporting.scores import format_training
    from cnnctl.tasks import task_named
    from cnnctl.training.mpi import binding_notice

    with joined_ranks() as ranks, Console() as console:
        share = ranks.cores()
        threads = share if threads is None else threads
        source = read_config(config, overrides)
        if ranks.leads:
            chosen = console.backend(backend, threads, source.config.training.precision, ranks.size)
            if notice := binding_notice():
                console.notice(notice)
            trainer = Trainer(chosen.with_precision("float32"), console, ranks)
        else:
            trainer = Trainer(select_backend(backend, threads), ranks=ranks)
        result = trainer.train(source, out, resume)
        if ranks.leads:
            report = task_named(source.config.task).report()
            print_result(asdict(result), as_json, partial(format_training, report))
