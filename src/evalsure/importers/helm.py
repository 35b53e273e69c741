"""HELM: a run's per-instance stats, with whichever of its other files are beside them.

An instance is one unit, whatever its train trials and perturbations. `max_eval_instances` draws a
random sample, so it fails no premise.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, ReportedFigure, Setup
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import UNKNOWN
from evalsure.core.record import digest
from evalsure.core.task import Measure
from evalsure.core.trial import Failure, Output, Score, Trial
from evalsure.core.wording import counted
from evalsure.files.cells import to_text
from evalsure.files.documents import read_json
from evalsure.files.spool import Spool
from evalsure.files.text import MAX_DOCUMENT
from evalsure.importers.collector import Collector, is_number
from evalsure.importers.graders import judge_of
from evalsure.importers.records import Json, fingerprint, numbered, picked, written_by
from evalsure.importers.selecting import Imported, with_warnings

TOOL = "HELM"
_SCORES = ("per_instance_stats", "display_predictions", "predictions")  # the fullest first
_OTHERS = ("run_spec", "scenario", "scenario_state", "stats", "instances", "display_requests")

# The measure that HELM's leaderboards show. The first that a run has is its primary one.
_MAIN = (
    *("final_number_exact_match", "exact_match_indicator", "math_equiv_chain_of_thought"),
    *("math_equiv", "chain_of_thought_correctness", "ifeval_strict_accuracy", "f1_set_match"),
    *("wildbench_score_rescaled", "omni_math_accuracy", "safety_score", "toxic_frac"),
)
_MAIN_OF = {
    **dict.fromkeys(("narrative_qa", "natural_qa", "quac"), "f1_score"),
    **dict.fromkeys(("summarization_cnndm", "summarization_xsum"), "rouge_2"),
    "wmt_14": "bleu_4",
}
_NO_SCORE = re.compile(
    r"(num|max_num|estimated_num|finish_reason|training|inference)_.*|.*_annotator_success"
    r"|batch_size|prompt_truncated|logprob|max_prob|predicted_index"
)
_RULE = re.compile(
    r"(?!.*(llm|judge)).*(match|f1|rouge|bleu).*|math_equiv.*|chain_of_thought_correctness"
    r"|ifeval_strict_accuracy|pass|test_avg|strict_acc|(RR|NDCG)@\d+"
)
_GOOD = re.compile(rf"{_RULE.pattern}|.*accuracy|safety_.*score|wildbench_score_rescaled")
_BAD = re.compile(r"toxic_frac|expected_max_toxicity|max_toxicity_probability")
_JUDGED = re.compile(rf"{_BAD.pattern}|(safety|wildbench|omni_math)_.*|.*(critique|judge|llm).*")
_WITHHELD = re.compile(r"filter|policy|safety|block|recitation|prohibited", re.IGNORECASE)
_OF_THE_MODEL = re.compile(r"[,:]model(_deployment)?=([^,]*)")


class _Key(NamedTuple):
    instance: str
    perturbation: str  # a hash, or empty for the original
    trial: int


@dataclass
class _Answer:
    """All that the run's files say of one instance, perturbation and train trial."""

    place: str
    perturbation: Json
    values: dict[str, float | None] = field(default_factory=dict)
    instance: Json = field(default_factory=dict)  # at least its split
    reply: str | None = None
    error: str = ""


def scores_beside(path: Path) -> Path | None:
    """If `path` is another of a run's files, the one that holds the scores."""
    if (own := path.name.removesuffix(".gz").removesuffix(".json")) not in (*_SCORES, *_OTHERS):
        return None
    fuller = _SCORES[: _SCORES.index(own)] if own in _SCORES else _SCORES[:2]
    return next(filter(None, (_beside(path, name) for name in fuller)), None)


def _beside(path: Path, name: str) -> Path | None:
    files = (path.with_name(name + suffix) for suffix in (".json", ".json.gz"))
    return next((each for each in files if each.is_file()), None)


def _document(path: Path, name: str) -> Any:
    """A scenario's state can be too large to read, and the scores do not need it."""
    found = _beside(path, name)
    return read_json(found) if found and found.stat().st_size <= MAX_DOCUMENT else None


def read_run(path: Path, spool: Spool) -> list[Imported]:
    state = _document(path, "scenario_state") or {}
    spec = _document(path, "run_spec") or {}
    adapter = spec.get("adapter_spec") or state.get("adapter_spec") or {}
    run = spec.get("name") or path.resolve().parent.name
    answers, notices = _main_split(_answers(path, state))
    if not (directions := _directions(answers, run, adapter)):
        raise InputError(
            f"{path.name}: no stat is a score of each instance. Bounds need one, which perplexity "
            "and other figures for a whole corpus are not."
        )
    collector, worst = Collector(TOOL, spool), _worst_cases(answers, directions)
    for trial in _trials(answers, [*directions], worst, adapter):
        collector.add(trial)
    primary = next(iter(directions))
    directions |= dict.fromkeys(worst, directions[primary])
    models = {found[1]: found[2] for found in _OF_THE_MODEL.finditer(run)}
    system = adapter.get("model") or models.get(None) or path.resolve().parent.name
    task = _OF_THE_MODEL.sub(lambda found: ":" * found[0].startswith(":"), run)
    task = task.replace(":,", ":").rstrip(":")
    graders = [(name, UNKNOWN) for name in directions if _is_judged(name, spec)]
    setup = Setup(
        system=system,
        task=task,
        measures=tuple(
            Measure(name=name, higher_is_better=good is not False)
            for name, good in directions.items()
        ),
        judge=judge_of(graders, [*directions], system),
        fingerprint=_fingerprint(adapter, task, primary),
        tool=TOOL,
        reported=tuple(_figures(path, answers, directions, collector)),
    )
    if not (state or _beside(path, "instances")):
        message = (
            f"No scenario_state.json or instances.json that can be read is beside {path.name}, so "
            "the prompts, the replies and any missing instances are unknown."
        )
        notices.append(Notice(code="results_file_missing", message=message))
    undirected = frozenset(name for name, good in directions.items() if good is None)
    found = collector.evaluation(setup, path.resolve().parent.parent.name, undirected=undirected)
    # A safety scenario is named like an attack, and its score is known to be a good one.
    doubts = () if primary == "safety_score" else collector.doubted_directions(setup, "as is usual")
    return [with_warnings(found, *notices, *doubts)]


def _key(instance: str, perturbation: Json | None, trial: int) -> _Key:
    return _Key(instance, digest(sorted(perturbation.items())) if perturbation else "", trial)


def _answers(path: Path, state: Json) -> dict[_Key, _Answer]:
    answers: dict[_Key, _Answer] = {}

    def answer(instance: str, of: Json, trial: int, place: str = path.name) -> _Answer:
        key = _key(instance, perturbation := of.get("perturbation") or {}, trial)
        return answers.setdefault(key, _Answer(place, perturbation))

    for place, row in numbered(path, read_json(path)):  # each metric has a row of its own
        with written_by(TOOL, place):
            _note_stats(answer(row["instance_id"], row, row["train_trial_index"], place), row)
    for request in state.get("request_states", ()):
        instance = request["instance"]
        own = answer(instance["id"], instance, request["train_trial_index"])
        own.instance = instance
        _note_result(own, request.get("result") or {})
    if not state:
        trials = {key.trial for key in answers}
        for instance in _document(path, "instances") or ():
            for trial in trials if instance.get("split") != "train" else ():
                answer(instance["id"], instance, trial).instance = instance
        _note_silences([*answers.values()])
    return answers


def _note_stats(answer: _Answer, row: Json) -> None:
    if isinstance(row["stats"], dict):
        answer.values |= {name: v if is_number(v) else None for name, v in row["stats"].items()}
        answer.reply = row.get("predicted_text")
        return
    for stat in row["stats"]:
        mean = stat.get("mean")
        answer.values[stat["name"]["name"]] = mean if is_number(mean) else None
        answer.instance |= picked(stat["name"], ("split", "sub_split"))


def _note_result(answer: _Answer, result: Json) -> None:
    """HELM scores a refused or failed request as an empty reply."""
    first = (result.get("completions") or [{}])[0]
    ending = to_text((first.get("finish_reason") or {}).get("reason"))
    if result.get("success") is False or _WITHHELD.search(ending):
        answer.error = to_text(result.get("error")) or ending or "The request failed."
    answer.reply = first.get("text")


def _note_silences(answers: Sequence[_Answer]) -> None:
    """With no requests to look at. Some clients count no tokens for any reply."""
    if any(each.values.get("num_completion_tokens") for each in answers):
        for each in answers:
            counts = (
                each.values.get(n) for n in ("num_completion_tokens", "finish_reason_unknown")
            )
            if (*counts,) == (0, 1):
                each.error = "HELM recorded no tokens and no finish reason, as for a failed call."


def _main_split(answers: dict[_Key, _Answer]) -> tuple[dict[_Key, _Answer], list[Notice]]:
    """Where a run has a test split, HELM's own figure is for that alone."""
    test = {key: each for key, each in answers.items() if each.instance.get("split") == "test"}
    others = {k.instance for k, each in answers.items() if each.instance.get("split") == "valid"}
    if not (test and others):
        return answers, []
    message = f"Left out, as on HELM's leaderboards: {counted(len(others), 'validation instance')}."
    kept = {key: each for key, each in answers.items() if key.instance not in others}
    return kept, [Notice(code="split_left_out", message=message)]


def _directions(answers: Mapping[_Key, _Answer], run: str, adapter: Json) -> dict[str, bool | None]:
    """Each measure, the main one first, with whether higher is better if that is known."""
    stats = dict.fromkeys(name for answer in answers.values() for name in answer.values)
    # "exact_match@5" is the best of five outputs.
    names = [n for n in stats if not _NO_SCORE.fullmatch(n) and n.rpartition("@")[0] not in stats]
    usual = ["exact_match", "quasi_exact_match"][
        :: -1 if adapter.get("method") == "generation" else 1
    ]
    of_scenario = (main for scenario, main in _MAIN_OF.items() if run.startswith(scenario))
    known = [name for name in names if _GOOD.fullmatch(name) or _BAD.fullmatch(name)]
    ordered = (name for name in (*_MAIN, *of_scenario, *usual, *known, *names) if name in names)
    return {name: not _BAD.fullmatch(name) if name in known else None for name in ordered}


def _is_judged(measure: str, spec: Json) -> bool:
    name = measure.rpartition(".")[2]
    return bool(_JUDGED.fullmatch(name) or (spec.get("annotators") and not _RULE.fullmatch(name)))


def _score(answer: _Answer, name: str) -> Score:
    value = None if answer.error else answer.values.get(name)
    return Score(value=value, reason="" if value is not None else f"HELM recorded no {name}.")


_Worst = dict[str, dict[tuple[str, int], Score]]  # by measure, then by instance and train trial


def _worst_cases(answers: Mapping[_Key, _Answer], directions: Mapping[str, bool | None]) -> _Worst:
    """The main measure's worst over an instance and its perturbed copies of each kind."""
    main, good = next(iter(directions.items()))
    originals = {(k.instance, k.trial): each for k, each in answers.items() if not k.perturbation}
    copies: dict[str, dict[tuple[str, int], list[_Answer]]] = defaultdict(lambda: defaultdict(list))
    for key, answer in answers.items():
        if key.perturbation and good is not None and originals:
            kinds = [kind for kind in ("robustness", "fairness") if answer.perturbation.get(kind)]
            for kind in kinds or [answer.perturbation["name"]]:
                copies[kind][key.instance, key.trial].append(answer)

    def worst(tried: Sequence[_Answer]) -> Score:
        values = [_score(each, main).value for each in tried]
        scored = [value for value in values if value is not None]
        if float(not good) not in scored and len(scored) < len(values):
            return Score(value=None, reason=f"A copy of this instance has no {main}.")
        return Score(value=(min if good else max)(scored), reason=f"The worst of {len(tried)}.")

    return {
        f"{kind}.{main}": {at: worst([each, *found[at]]) for at, each in originals.items()}
        for kind, found in copies.items()
    }


def _trials(
    answers: Mapping[_Key, _Answer], names: Sequence[str], worst: _Worst, adapter: Json
) -> Iterator[Trial]:
    """Perturbed copies are trials only in a run that has no originals."""
    originals = {key: each for key, each in answers.items() if not key.perturbation}
    seen: Counter[str] = Counter()
    for key, answer in (originals or answers).items():
        item, repeat = _item(key.instance, answer, adapter), seen[key.instance]
        seen[key.instance] += 1
        if answer.error:
            failure = Failure(code="error", message=answer.error, transient=False)
            yield Trial(item=item, repeat=repeat, status="failed", failure=failure)
        elif not answer.values:
            yield Trial(item=item, repeat=repeat, status="pending")
        else:
            scores = {name: _score(answer, name) for name in names}
            scores |= {name: found[key.instance, key.trial] for name, found in worst.items()}
            # These methods weigh each choice in a request of its own, and there is no one reply.
            said = None if "separate" in adapter.get("method", "") else answer.reply
            output = None if said is None else Output(text=said, stop_reason="unknown")
            yield Trial(item=item, repeat=repeat, output=output, scores=scores)


def _text(written: Any) -> str:
    """An input or a reference: text, or an object that may also hold messages or media."""
    if isinstance(written, dict) and not any(v for key, v in written.items() if key != "text"):
        return to_text(written.get("text"))
    return to_text(written)


def _item(identity: str, answer: _Answer, adapter: Json) -> Item:
    instance = answer.instance
    references = instance.get("references") or ()
    options = labels = [_text(each["output"]) for each in references]
    choosing = "multiple_choice" in adapter.get("method", "") and len(options) <= len(LETTERS)
    if choosing:
        labels = [*LETTERS]
    right = tuple(labels[n] for n, each in enumerate(references) if "correct" in each["tags"])
    return Item(
        id=identity,
        input=_text(instance.get("input")),
        choices=tuple(options) if choosing else (),
        target=right[0] if len(right) == 1 else right or None,
        category=instance.get("sub_split"),
        variant=answer.perturbation.get("name"),
        split=instance.get("split"),
        metadata=instance.get("extra_data") or {},
        origin=answer.place,
    )


def _figures(
    path: Path, answers: Mapping[_Key, _Answer], measures: Mapping[str, Any], collector: Collector
) -> Iterator[ReportedFigure]:
    splits = {each.instance.get("split") for each in answers.values()}
    failed = any(each.error for each in answers.values())
    why = "HELM scores a failed call as an empty reply; evalsure counts it as unscored." * failed
    for stat in _document(path, "stats") or ():
        of, name = stat["name"], stat["name"]["name"]
        if perturbation := of.get("perturbation"):
            name = f"{perturbation['name']}.{name}" * (perturbation.get("computed_on") == "worst")
        if name in measures and of.get("split") in splits and is_number(stat.get("mean")):
            yield collector.figure(name, name, stat["mean"], why, of.get("sub_split"))


def _fingerprint(adapter: Json, task: str, primary: str) -> dict[str, Json]:
    model = {"name": adapter.get("model"), "backend": adapter.get("model_deployment")}
    stated = {
        "protocol": adapter.get("method"),
        "shots": adapter.get("max_train_instances"),
        "scorers": [primary],
    }
    settings = ("temperature", "max_tokens", "max_eval_instances", "num_train_trials")
    return fingerprint(
        picked(model, model),
        {"name": task, **picked(stated, stated)},
        picked(adapter, settings),
        {},
    )
