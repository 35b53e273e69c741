"""Editing a model, and keeping the edit only if it passes its checks."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from evalsure.core.errors import InputError
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options, Record, validated
from evalsure.files.cells import to_label
from evalsure.files.documents import read_json, read_yaml
from evalsure.files.outputs import write_whole
from evalsure.files.text import text_file
from evalsure.interpret.editing.records import Ablation, EditLog, Neighbour, Rewrite
from evalsure.interpret.editing.report import edit_blocks, notices
from evalsure.models.local.checkpoint import require_stack
from evalsure.models.local.patches import check_destination
from evalsure.reports.blocks import Block
from evalsure.reports.results import Result


class EditOptions(Record):
    case: int | None = None
    neighbours_file: Path | None = None
    layer: tuple[int, ...] = ()
    text: Path | None = None
    seed: int = Field(default=0, ge=0, lt=2**63)


class Edit(Result):
    """Every attempt at an edit, and the patch that was written unless it was rejected."""

    _title = "Edit"

    def __init__(self, log: EditLog, patch: Path | None) -> None:
        self._log = log
        self.verdict = log.verdict
        self.accepted = log.verdict == "accepted"
        self.held_out = log.held_out
        self.attempts = log.attempts
        self.patch = patch

    def to_dict(self) -> dict[str, Any]:
        return {
            "accepted": self.accepted,
            "verdict": self.verdict,
            "patch": str(self.patch) if self.patch else None,
            **self._log.model_dump(mode="json"),
            "warnings": self._warnings(),
        }

    def _warnings(self) -> list[dict[str, Any]]:
        about = {"system": self._log.model, "task": None}
        return [dict(notice) | about for notice in notices(self._log)]

    def _blocks(self) -> Iterator[Block]:
        return edit_blocks(self._log, self.patch)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"attempt": number, "layer": each.layer, "strength": each.strength, **dict(check)}
            for number, each in enumerate(self.attempts, 1)
            for check in each.checks
        ]


def edit(
    model: Any,
    file: str | Path | None = None,
    *,
    output: str | Path,
    prompt: str | None = None,
    subject: str | None = None,
    answer: str | None = None,
    old_answer: str | None = None,
    paraphrases: Sequence[str] = (),
    neighbours: Mapping[str, str] | Sequence[str | tuple[str, str]] = (),
    sae: str | Path | None = None,
    feature: int | None = None,
    tokenizer: Any = None,
    **options: Any,
) -> Edit:
    """Rewrite a fact or ablate a feature, and write a patch to `output` unless it is rejected.

    `model` is a Hub id, a folder or a loaded model, whose weights end as they began. `options` are
    the other flags of `evalsure edit`, with underscores: `layer=3`, `text=...`, `patch=...`.
    """
    given = Options("edit", options, EditOptions, ModelOptions)
    own, loading, output = given.pick(EditOptions), given.pick(ModelOptions), Path(output)
    asked = {"prompt": prompt, "subject": subject, "answer": answer, "old_answer": old_answer}
    checks = {"paraphrases": paraphrases, "neighbours": neighbours}
    ablation = {"sae": sae and str(sae), "feature": feature}
    request = read_request(
        Path(file) if file else None, own.case, asked | checks | ablation, own.neighbours_file
    )
    check_destination(output, loading.patch)
    if own.text and not own.text.is_file():
        raise InputError(f"{own.text}: no such file. Give plain text, or leave out --text.")
    require_stack("edit")
    from evalsure.interpret.editing.editor import make_edit
    from evalsure.interpret.hooked import open_hooked

    hooked = open_hooked(model, loading, tokenizer)
    log, patch = make_edit(hooked, request, own.layer, own.text, own.seed)
    if patch is None:
        return Edit(log, None)
    write_whole(output, patch)
    return Edit(log, output)


def read_request(
    file: Path | None, case: int | None, given: Mapping[str, Any], neighbours: Path | None
) -> Rewrite | Ablation:
    """Options add to a file's paraphrases and neighbours, and replace its other values."""
    given = {name: value for name, value in given.items() if value not in (None, (), [])}
    if case is not None and file is None:
        raise InputError("--case picks from a CounterFact file. Give the file as well.")
    if given.keys() & Ablation.model_fields:
        if file or neighbours or given.keys() & Rewrite.model_fields:
            raise InputError("An edit rewrites a fact or ablates a feature. Give only one of them.")
        return validated(Ablation, given, "edit")
    if not file and not given:
        raise InputError(
            "There is nothing to edit. Give --prompt, --subject and --answer, a file that holds "
            "them, or --sae and --feature."
        )
    stated = _from_file(file, case) if file else {}
    lists = {
        name: [*_listed(stated.get(name)), *_listed(given.get(name))]
        for name in ("paraphrases", "neighbours")
    }
    place = file.name if file else "edit"
    lists["neighbours"] = [_neighbour(each, place) for each in lists["neighbours"]]
    if neighbours:
        lists["neighbours"] += _neighbours_in(neighbours)
    return validated(Rewrite, _as_text(stated | given | lists), place)


def from_counterfact(case: Any, place: str) -> dict[str, Any]:
    try:
        asked = case["requested_rewrite"]
        old = asked["target_true"]["str"]
        # A few cases list a prompt twice.
        paraphrases, neighbours = (
            dict.fromkeys(case[key]) for key in ("paraphrase_prompts", "neighborhood_prompts")
        )
        return {
            "prompt": asked["prompt"].replace("{}", asked["subject"]),
            "subject": asked["subject"],
            "answer": asked["target_new"]["str"],
            "old_answer": old,
            "paraphrases": [*paraphrases],
            "neighbours": [{"prompt": prompt, "answer": old} for prompt in neighbours],
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{place}: not a whole CounterFact case ({error}). Restore it.") from None


def _from_file(file: Path, case: int | None) -> dict[str, Any]:
    stated = read_json(file) if file.suffix.lower() == ".json" else read_yaml(file)
    if isinstance(stated, list):
        cases = [each for each in stated if isinstance(each, dict) and "case_id" in each]
        stated = next((each for each in cases if each["case_id"] == case), None)
        if stated is None and cases:
            raise InputError(
                f"{file.name}: choose one of its cases by case_id, such as --case "
                f"{cases[0]['case_id']}."
            )
    elif case is not None:
        raise InputError(f"{file.name}: it is not a list of cases. Leave out --case.")
    if not isinstance(stated, dict):
        raise InputError(
            f"{file.name}: not an edit. Give the keys prompt, subject, answer and paraphrases."
        )
    return from_counterfact(stated, file.name) if "requested_rewrite" in stated else _typed(stated)


def _neighbours_in(file: Path) -> Iterator[Neighbour]:
    for number, line in enumerate(text_file(file).read().split("\n"), 1):
        if line.strip():
            place = f"{file.name}:{number}"
            yield validated(Neighbour, _neighbour(_typed(line), place), place)


def _typed(value: Any) -> Any:
    """Padding, no-break spaces and separate accents are unseen, but would be edited in."""
    if isinstance(value, dict):
        return {_typed(key): _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_typed, value)]
    return to_label(value.replace("\N{NO-BREAK SPACE}", " ")) if isinstance(value, str) else value


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value.items()]
    return [*value] if isinstance(value, list | tuple) else [] if value is None else [value]


def _neighbour(stated: Any, place: str) -> Any:
    if isinstance(stated, dict) and len(stated) == 1 and not stated.keys() & Neighbour.model_fields:
        (stated,) = stated.items()  # "- PROMPT: ANSWER"
    if isinstance(stated, str):
        prompt, sign, answer = stated.rpartition("=")
        if not sign:
            raise InputError(
                f'{place}: the neighbour "{stated:.80}" has no answer. Write PROMPT=ANSWER.'
            )
        stated = prompt.strip(), answer.strip()
    if isinstance(stated, list | tuple) and len(stated) == 2:
        stated = {"prompt": stated[0], "answer": stated[1]}
    return _as_text(stated) if isinstance(stated, dict) else stated


def _as_text(values: dict[str, Any]) -> dict[str, Any]:
    """YAML reads an answer such as 1945 as a number."""
    return {key: str(each) if type(each) in (int, float) else each for key, each in values.items()}
