"""What `evalsure run` takes for `calibration`."""

import click

RUN_FLAGS = (
    click.Option(
        ["--stated-confidence"], is_flag=True, help="For calibration: ask the model how sure it is."
    ),
)
