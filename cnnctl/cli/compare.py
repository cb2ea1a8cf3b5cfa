"""`cnnctl compare`."""

import click


@click.command()
def compare() -> None:
    """Say how runs differ, and whether their scores differ by more than chance."""
    raise NotImplementedError
