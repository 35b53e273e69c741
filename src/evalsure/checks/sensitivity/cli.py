"""What `evalsure run` takes for `sensitivity`."""

import click

RUN_FLAGS = (
    click.Option(["--variant"], metavar="NAME", multiple=True, help="One for sensitivity.  [all]"),
)
