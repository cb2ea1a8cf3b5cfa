"""`cnnctl schema`."""

import json

import click


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from cnnctl.config.json_schema import config_schema

    click.echo(json.dumps(config_schema(), indent=2))
