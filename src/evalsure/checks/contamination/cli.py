"""What `evalsure run` takes for `contamination`."""

import click

RUN_FLAGS = (
    click.Option(["--canary"], metavar="TEXT", help="For contamination: the data's canary line."),
    click.Option(
        ["--rephrased"], metavar="COLUMN|FILE", help="For contamination: the questions, reworded."
    ),
)
