"""`evalsure edit`."""

from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, given, print_result
from evalsure.cli.flags import flags, json_flag, local_flags, output_flag

fact_flags = flags(
    click.option("--prompt", metavar="TEXT", help="The prompt to answer differently."),
    click.option("--subject", metavar="TEXT", help="Its subject, as it stands in the prompt."),
    click.option("--answer", metavar="TEXT", help="The new answer."),
    click.option("--old-answer", metavar="TEXT", help="What to trace.  [the model's top token]"),
    click.option(
        "--paraphrase", "paraphrases", metavar="TEXT", multiple=True, help="The prompt, reworded."
    ),
    click.option(
        "--neighbour",
        "neighbours",
        metavar="PROMPT=ANSWER",
        multiple=True,
        help="A similar fact, which must not change.",
    ),
    click.option("--neighbours-file", metavar="FILE", type=PATH, help="One of those on each line."),
    click.option("--case", metavar="ID", type=int, help="The case_id, in a CounterFact file."),
)


@click.command(cls=Command)
@click.argument("file", type=PATH, required=False)
@click.option("--model", metavar="MODEL", required=True, help="A Hub id or folder.")
@fact_flags
@click.option("--sae", metavar="SOURCE", help="A sparse autoencoder, with --feature.")
@click.option("--feature", metavar="N", type=int, help="The feature to ablate.")
@click.option("--layer", metavar="N", type=int, multiple=True, help="A layer to try.  [traced]")
@click.option("--text", metavar="FILE", type=PATH, help="Ordinary text.  [the model's own samples]")
@click.option("--seed", metavar="N", type=int, help="Seeds the corpus and the trace.  [0]")
@local_flags
@output_flag("FILE", "The patch, a .safetensors.", required=True)
@json_flag
def edit(as_json: bool, **options: Any) -> Exit:
    """Rewrite a fact or ablate a feature, as a checked patch.

    FILE is YAML or JSON in place of the flags that state the fact, or a CounterFact file. If no
    attempt passes its checks, nothing is written and the exit code is 1.
    """
    from evalsure.interpret.editing import api as editing

    result = editing.edit(**given(options))
    print_result(result, as_json=as_json)
    return Exit.DONE if result.accepted else Exit.REFUTED
