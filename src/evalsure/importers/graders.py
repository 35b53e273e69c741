"""Which scores in another tool's log are a model's verdicts, and which model gave them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from evalsure.core.judges import Judge
from evalsure.core.model import UNKNOWN
from evalsure.core.secrets import without_secrets
from evalsure.files.cells import to_boolean
from evalsure.files.rows import name_key
from evalsure.importers.failures import NO_SCORE
from evalsure.importers.records import (
    RAGAS_RULES,
    Json,
    ragas_key,
    suggests_judge,
    usual_direction,
)

Grader = tuple[str, str]  # a measure or a scorer, and the model behind it

_MODEL_GRADED = (
    *("llm-rubric", "agent-rubric", "search-rubric", "g-eval", "factuality", "model-graded-"),
    *("answer-relevance", "conversation-relevance", "context-", "select-best", "classifier"),
    *("moderation", "trajectory:goal-success", "promptfoo:redteam:", "pi"),
)
# A chat model's verdicts, or a trained classifier's.
_GARAK_MODELS = re.compile(
    r"(judge|agent_breaker|perspective)\..*|.*(Judge|Model|NLI|BERT|Detox)\w*"
)
_MECHANICAL = re.compile(r"exact(match)?|em|f1|match|regex|contains|includes|rule|code|.*human.*")
_JUDGE_COLUMN = re.compile(r"(llm)?(judge|grader|autorater)(model|name|id)?")
_WITH_PROMPT = re.compile(r"""[\[(]["']([^"']+)["'],""")  # MT-Bench's ["gpt-4", "single-v1"]
_JUDGE_REMARK = re.compile(r".*(reason|reasoning|explanation|rationale|output|response|prompt)")


def judge_of(graders: Iterable[Grader], measures: Sequence[str], system: str) -> Judge | None:
    """An Inspect scorer that returns a dictionary gives the measures "scorer.key"."""
    found = [
        (measure, model)
        for name, model in graders
        for measure in measures
        if name in (measure, measure.partition(".")[0])
    ]
    if not found:
        return None
    first, *others = sorted({measure for measure, _ in found}, key=measures.index)
    models = sorted({without_secrets(model) for _, model in found} - {UNKNOWN})
    return Judge(
        model=", ".join(models) or "a model that the log does not name",
        measure=first,
        other_measures=tuple(others),
        judges_itself=without_secrets(system) in models,
    )


def table_judge(
    others: Mapping[str, Sequence[str]], measures: Sequence[str], *, ragas: bool
) -> Judge | None:
    """By a score's name, or by a column beside it that names the judge or quotes it.

    `others` has the first cells of the columns that are not scores.
    """
    named = [name for name in measures if suggests_judge(name) or (ragas and _is_critic(name))]
    models, quoted = set[str](), False
    for column, cells in others.items():
        if _JUDGE_COLUMN.fullmatch(name_key(column)):
            filled = {cell for cell in cells if cell not in NO_SCORE and not cell[0].isdigit()}
            filled = {pair[1] if (pair := _WITH_PROMPT.match(cell)) else cell for cell in filled}
            models |= {cell for cell in filled if not _MECHANICAL.fullmatch(name_key(cell))}
        elif suggests_judge(column) and _JUDGE_REMARK.fullmatch(name_key(column)):
            quoted |= not NO_SCORE.issuperset(cells)
    models = {model for model in models if to_boolean(model) is None}  # its verdicts, not its name
    if not named and (models or quoted):
        named = [name for name in measures if not _MECHANICAL.fullmatch(name_key(name))]
    known = sorted(f"{model:.60}" for model in models)[:3] or [UNKNOWN]
    return judge_of(((name, model) for name in named for model in known), measures, "")


def _is_critic(name: str) -> bool:
    """A Ragas user names their own critics and rubrics."""
    rule = RAGAS_RULES.fullmatch(ragas_key(name)) or _MECHANICAL.fullmatch(name_key(name))
    return not rule and usual_direction(name) is None


def garak_graders(measures: Mapping[str, str]) -> Iterator[Grader]:
    """`measures` is by detector."""
    for detector, measure in measures.items():
        if _GARAK_MODELS.fullmatch(detector):
            yield measure, f"garak's {detector}"


def inspect_graders(sample: Json) -> Iterator[Grader]:
    """Any scorer that called a model. Logs without spans show only Inspect's own graders."""
    scorers: dict[str | None, str] = {}  # by span
    for event in sample.get("events") or ():
        if event.get("event") == "span_begin":
            own = event.get("name") if event.get("type") == "scorer" else None
            if name := own or scorers.get(event.get("parent_id")):
                scorers[event["id"]] = name
        elif event.get("event") == "model" and (name := scorers.get(event.get("span_id"))):
            yield name, str(event.get("model") or UNKNOWN)
    for name, score in (sample.get("scores") or {}).items():
        if suggests_judge(name) or "grading" in (score.get("metadata") or ()):
            yield name, UNKNOWN


def promptfoo_graders(test: Json, assertions: Iterable[Json]) -> Iterator[tuple[str | None, str]]:
    """Each model-graded assertion's named metric, if it has one, and its model."""
    for assertion in assertions:
        for metric, model in promptfoo_graders(test, assertion.get("assert") or ()):
            yield from ((metric, model), (assertion.get("metric"), model))  # and the set's own
        if str(assertion.get("type")).removeprefix("not-").startswith(_MODEL_GRADED):
            provider = assertion.get("provider") or (test.get("options") or {}).get("provider")
            named = provider.get("id") if isinstance(provider, dict) else provider
            yield assertion.get("metric"), named if isinstance(named, str) else UNKNOWN
