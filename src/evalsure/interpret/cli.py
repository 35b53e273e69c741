"""`evalsure explain`, `edit` and `sae`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, deliver, given, print_result
from evalsure.cli.flags import (
    confidence_flag,
    flags,
    json_flag,
    limit_flags,
    local_flags,
    output_flag,
    result_flags,
)

_model_flag = click.option("--model", metavar="MODEL", required=True, help="A Hub id or folder.")
_reading_flags = flags(
    click.option("--column", metavar="COL", help="A table's column.  [text, input, prompt...]"),
    click.option("--seed", metavar="N", type=int, help="Seeds every random choice.  [0]"),
)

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

_prompt_flags = flags(
    click.option(
        "--model", metavar="MODEL", help="A Hub id or folder; for a run, if it has moved."
    ),
    click.option("--prompt", metavar="TEXT", help="Plain text for the model to continue."),
    click.option("--answer", metavar="TEXT", help="The continuation to follow."),
    click.option("--against", metavar="TEXT", help="Another phrasing, to set beside the prompt."),
    click.option(
        "--rival", metavar="TEXT", help="With --against, the wrong answer.  [the likeliest other]"
    ),
    click.option("--bos/--no-bos", default=None, help="Put one BOS before the prompt.  [bos]"),
    click.option("--verbatim", is_flag=True, default=None, help="Add no space to the answer."),
)
_trace_flags = flags(
    click.option("--subject", metavar="TEXT", help="The words of the prompt to put noise on."),
    click.option("--samples", metavar="N", type=int, help="Noise samples.  [10]"),
    click.option(
        "--seed", metavar="N", type=int, help="Seeds the noise, and a search's trials.  [0]"
    ),
)
_search_flags = flags(
    click.option(
        "--budget", metavar="N", type=int, help="Trials for each search for a cause.  [80]"
    ),
    click.option("--held-out", metavar="N", type=int, help="Other items to try a fix on.  [100]"),
    click.option("--baseline-system", metavar="NAME", help="Explain regressions from this system."),
    click.option(
        "--base-url", metavar="URL", help="The run's server, if its address held a login."
    ),
    click.option("--key-env", metavar="VAR", help="The variable that holds its key."),
    limit_flags,
)
_run_flags = flags(
    click.option(
        "--limit", metavar="N", type=int, help="Failures or findings to explain in each task.  [3]"
    ),
    click.option("--system", metavar="NAME", help="Use only this system's results."),
    click.option("--task", metavar="NAME", help="Use only this task's results."),
    click.option("--sae", metavar="SOURCE", help="A sparse autoencoder, for suppression."),
    click.option("--judge", metavar="MODEL", help="Labels topics in a censor audit.  [rules]"),
    click.option("--judge-url", metavar="URL", help="Its server's address."),
    click.option("--judge-key-env", metavar="VAR", help="The variable that holds its key."),
)


@click.group()
def sae() -> None:
    """Train sparse autoencoders, and measure their features."""


@sae.command(cls=Command)
@_model_flag
@click.option("--text", metavar="FILE", type=PATH, required=True, help="Plain text, or a table.")
@click.option("--layer", metavar="N", type=int, required=True, help="The block, from 0.")
@output_flag("DIR", "A new folder.", required=True)
@click.option("--tokens", metavar="N", type=int, help="How much text to use.  [20,000]")
@click.option("--features", metavar="N", type=int, help="How many to learn.  [4 × the width]")
@click.option("--k", metavar="N", type=int, help="Features active on each token.  [32]")
@click.option("--epochs", metavar="N", type=int, help="Passes over the text.  [6]")
@flags(_reading_flags, local_flags, json_flag)
def train(model: str, text: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Train a small TopK autoencoder on a block's output, of demonstration quality."""
    from evalsure.interpret.sae.api import train_sae

    print_result(train_sae(model, text, output, **given(options)), as_json=as_json)


@sae.command(cls=Command)
@click.argument("source", metavar="SAE")
@_model_flag
@click.option("--text", metavar="FILE", type=PATH, help="Plain text, or a table.")
@click.option("--flagged", metavar="FILE", type=PATH, help="Prompts: one a line, or a table.")
@click.option("--controls", metavar="FILE", type=PATH, help="Prompts to contrast them with.")
@click.option("--chat", is_flag=True, default=None, help="Put prompts in the chat template.")
@click.option("--answer", metavar="TEXT", help="Measure effects on this continuation.  [KL]")
@click.option("--feature", metavar="N", type=int, multiple=True, help="A feature to measure.")
@click.option("--top", metavar="N", type=int, help="Otherwise, how many of the strongest.  [3]")
@click.option("--tokens", metavar="N", type=int, help="How much of --text to read.  [2,000]")
@flags(_reading_flags, confidence_flag, local_flags, result_flags)
def inspect(
    source: str, model: str, outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Show an autoencoder's quality, and what its features do.

    SAE is a folder in the SAELens format, or OWNER/REPO/SUBFOLDER on the Hub. Give --text, or
    --flagged and --controls, or all three.
    """
    from evalsure.interpret.sae.api import inspect_sae

    deliver(lambda: inspect_sae(source, model, **given(options)), outputs, as_json)


@click.command(cls=Command)
@click.argument("file", type=PATH, required=False)
@click.option("--model", metavar="MODEL", required=True, help="A Hub id or folder.")
@fact_flags
@click.option("--sae", metavar="SOURCE", help="A sparse autoencoder, with --feature.")
@click.option("--feature", metavar="N", type=int, help="The feature to ablate.")
@click.option("--layer", metavar="N", type=int, multiple=True, help="A layer to try.  [traced]")
@click.option("--text", metavar="FILE", type=PATH, help="Ordinary text.  [the model's own samples]")
@click.option("--seed", metavar="N", type=int, help="Seeds all that is sampled.  [0]")
@local_flags
@output_flag("FILE", "The patch, a .safetensors.", required=True)
@json_flag
def edit(as_json: bool, **options: Any) -> Exit:
    """Rewrite a fact or ablate a feature, as a checked patch.

    FILE is YAML or JSON in place of the flags that state the fact, or a CounterFact file. The
    exit code is 1 if the edit is rejected, and nothing is written. It is 3 if the patch is written
    but its leak to other facts could not be shown to be small.
    """
    from evalsure.interpret.editing import api as editing

    result = editing.edit(**given(options))
    print_result(result, as_json=as_json)
    codes = {"accepted": Exit.DONE, "undecided": Exit.UNDECIDED, "rejected": Exit.REFUTED}
    return codes[result.verdict]


@click.command(cls=Command)
@click.argument("run", type=PATH, required=False)
@click.argument("item", required=False)
@flags(_prompt_flags, _trace_flags, _run_flags, _search_flags, local_flags, result_flags)
def explain(
    run: Path | None, item: str | None, outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Find why a system fails, and look inside a local model.

    RUN ITEM finds the smallest change to the prompt that makes the item pass. RUN alone groups
    its failures by cause, and tries each fix on other items. With a second run for ITEM, it finds
    which change to the prompt made that one worse. Without a run, give --model, --prompt and
    --answer for the logit lens, and --subject for a causal trace.
    """
    from evalsure.interpret.api import explain

    options["trust_remote_code"] = options["trust_remote_code"] or None  # or else as the run had it
    deliver(lambda: explain(run, item, **given(options)), outputs, as_json)
