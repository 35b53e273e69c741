"""`evalsure explain`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, deliver, given
from evalsure.cli.flags import flags, local_flags, result_flags

_prompt_flags = flags(
    click.option(
        "--model", metavar="MODEL", help="A Hub id or folder; for a run, if it has moved."
    ),
    click.option("--prompt", metavar="TEXT", help="Plain text for the model to continue."),
    click.option("--answer", metavar="TEXT", help="The continuation to follow."),
    click.option("--against", metavar="TEXT", help="Another phrasing, to set beside the prompt."),
    click.option("--bos/--no-bos", default=None, help="Put one BOS before the prompt.  [bos]"),
    click.option("--verbatim", is_flag=True, default=None, help="Add no space to the answer."),
)
_trace_flags = flags(
    click.option("--subject", metavar="TEXT", help="The words of the prompt to put noise on."),
    click.option("--samples", metavar="N", type=int, help="Noise samples.  [10]"),
    click.option("--seed", metavar="N", type=int, help="Seeds the noise.  [0]"),
)
_run_flags = flags(
    click.option("--limit", metavar="N", type=int, help="Findings to explain in each task.  [3]"),
    click.option("--system", metavar="NAME", help="Use only this system's results."),
    click.option("--task", metavar="NAME", help="Use only this task's results."),
    click.option("--sae", metavar="SOURCE", help="A sparse autoencoder, for suppression."),
    click.option("--judge", metavar="MODEL", help="Labels topics in a censor audit.  [rules]"),
    click.option("--judge-url", metavar="URL", help="Its server's address."),
    click.option("--judge-key-env", metavar="VAR", help="The variable that holds its key."),
)


@click.command(cls=Command)
@click.argument("run", type=PATH, required=False)
@click.argument("item", required=False)
@flags(_prompt_flags, _trace_flags, _run_flags, local_flags, result_flags)
def explain(
    run: Path | None, item: str | None, outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Look inside a model, for why it answers as it does.

    Give --model, --prompt and --answer for the logit lens, and --subject for a causal trace. RUN
    alone explains the run's worst findings, and RUN ITEM one item; both are stored with the run.
    """
    from evalsure.interpret.explaining import explain

    deliver(lambda: explain(run, item, **given(options)), outputs, as_json)
