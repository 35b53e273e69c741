"""`evalsure dataset`: building a benchmark, and testing one."""

import click


@click.group(commands=[])
def dataset() -> None:
    """Build a benchmark that can be trusted, or test one."""
