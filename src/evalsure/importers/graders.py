"""Which scores in another tool's log are a model's verdicts, and which model gave them."""

from collections.abc import Iterable, Iterator, Sequence

from evalsure.core.judges import Judge
from evalsure.core.model import UNKNOWN
from evalsure.core.secrets import without_secrets
from evalsure.importers.records import Json

Grader = tuple[str, str]  # a measure or a scorer, and the model behind it

_MODEL_GRADED = (
    *("llm-rubric", "agent-rubric", "search-rubric", "g-eval", "factuality", "model-graded-"),
    *("answer-relevance", "conversation-relevance", "context-", "select-best", "classifier"),
    *("moderation", "trajectory:goal-success", "promptfoo:redteam:", "pi"),
)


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
        if name.startswith("model_graded") or "grading" in (score.get("metadata") or ()):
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
