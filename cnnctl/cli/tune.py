"""`cnnctl tune`."""

import click


@click.command()
def tune() -> None:
    """Search for better settings inside the training part."""
    raise NotImplementedError
