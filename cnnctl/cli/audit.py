"""`cnnctl audit`."""

import click


@click.command()
def audit() -> None:
    """Find wrong labels, copies and odd samples before training."""
    raise NotImplementedError
