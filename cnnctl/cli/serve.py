"""`cnnctl serve`."""

import click


@click.command()
def serve() -> None:
    """Answer predictions over HTTP."""
    raise NotImplementedError
