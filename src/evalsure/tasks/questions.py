"""Asking items as questions, in the best way that a model allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evalsure.core.calls import Message, Prompt, Sampling, as_messages, as_text
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Capability
from evalsure.core.task import Play, ScorerLike, Task, scorer_name
from evalsure.tasks import prompting
from evalsure.tasks.items import Items, default_scorer, has_choices, in_subset, label_warnings
from evalsure.tasks.prompting import Examples, Layout


@dataclass(frozen=True, kw_only=True)
class Asking:
    system: str = ""  # for items that have no system message of their own
    sampling: Sampling = field(default_factory=Sampling)
    shots: int = 0
    examples: Items | None = None  # by default, the task's own items
    subset: Sequence[str] = ()
    # The inputs are finished prompts, which a base model gets with no "Question:" around them.
    verbatim: bool = False


def ask(task: Task, items: Items, asking: Asking) -> Task:
    """`task` as a chain of fallbacks that ask `items`, whose targets are already letters."""
    asked = in_subset(items, asking.subset, task.name)
    examples = _examples(asking.examples or items, asked, asking.shots, task.name)
    choosing = has_choices(items)
    scorers, warnings = tuple(task.scorers), task.warnings | label_warnings(asked)
    if not scorers:
        default = default_scorer(items)
        scorers = (default, "choice_norm") if choosing else (default,)
    # Code is continued, not answered.
    verbatim = (
        asking.verbatim or "code" in map(scorer_name, scorers) or "test" in next(items()).metadata
    )
    layouts = _Layouts(asking.system, examples, verbatim)
    shaping: dict[str, Any] = {
        "system": asking.system,
        "shots": asking.shots,
        "subset": sorted(set(asking.subset)),
        "sampling": asking.sampling.identity(),
    }
    details = {**task.details, **{key: value for key, value in shaping.items() if value}}
    base = replace(task, items=asked, details=details, warnings=warnings)

    def way(need: Capability, protocol: str, play: Play, using: Sequence[ScorerLike]) -> Task:
        return replace(base, needs=(need,), protocol=protocol, play=play, scorers=tuple(using))

    ways = []
    if _ranks_choices(scorers, choosing, task.name):
        play = prompting.rank(layouts.ranked(), lambda item: item.choices)
        ways.append(way("likelihood", prompting.BY_LIKELIHOOD, play, scorers))
    if from_text := [scorer for scorer in scorers if scorer_name(scorer) != "choice_norm"]:
        chat = prompting.generate(layouts.chat().messages, asking.sampling)
        text = prompting.generate(layouts.text().text, _with_stop(asking, verbatim))
        ways += [
            way("chat", prompting.FROM_TEXT if choosing else prompting.CHAT, chat, from_text),
            way("text", prompting.FROM_TEXT if choosing else prompting.COMPLETION, text, from_text),
        ]
    return _chained([way for way in ways if not task.needs or way.needs[0] in task.needs], task)


def _ranks_choices(scorers: Sequence[ScorerLike], choosing: bool, task: str) -> bool:
    """Any other scorer reads a reply's text, and ranking gives none."""
    names = set(map(scorer_name, scorers))
    ranks = choosing and names <= {"answer", "choice", "choice_norm"}
    if "choice_norm" in names and not ranks:
        raise InputError(
            f"{task}: choice_norm needs items with choices, and no scorer beside it but choice. "
            "Remove it."
        )
    return ranks


def _chained(ways: Sequence[Task], task: Task) -> Task:
    if not ways:
        raise InputError(
            f"{task.name}: its items and scorers have no use for needs={list(task.needs)}. "
            "Remove needs, or give the task a play."
        )
    return replace(ways[0], fallback=_chained(ways[1:], task) if ways[1:] else None)


def _with_stop(asking: Asking, verbatim: bool) -> Sampling:
    """A base model does not end its turn: it goes on to make up the next question."""
    if asking.sampling.stop or (verbatim and not asking.shots):
        return asking.sampling
    stop = ("\n\n",) if verbatim else ("\n\n", "\nQuestion:")
    return asking.sampling.model_copy(update={"stop": stop})


def _examples(pool: Items, asked: Items, shots: int, source: str) -> Examples:
    """Under another system message, a question still gives its own answer away."""

    def bare(item: Item) -> Item:
        return item.model_copy(update={"input": _split_system(item.input)[1]})

    if not shots:
        return lambda item: ()
    solved = (bare(item) for item in pool() if item.targets and item.arm == "test")
    first = prompting.first_examples(solved, shots, source, map(bare, asked()))
    for item in asked():
        first(bare(item))  # raises now, not in the middle of the run
    return lambda item: first(bare(item))


def _split_system(prompt: Prompt) -> tuple[str, Prompt]:
    """The system message, and the rest: as text if that is one message from the user."""
    if isinstance(prompt, str):
        return "", prompt
    system = ""
    if len(prompt) > 1 and prompt[0].role == "system":
        system, prompt = prompt[0].content, prompt[1:]
    return system, prompt[0].content if [turn.role for turn in prompt] == ["user"] else prompt


@dataclass(frozen=True)
class _Layouts:
    system: str
    examples: Examples
    verbatim: bool

    def chat(self) -> Layout:
        return self._layout(self._turns)

    def text(self) -> Layout:
        def question(item: Item) -> str:
            if not item.choices:
                return self._framed(_split_system(item.input)[1])
            stem = as_text(_split_system(item.input)[1])
            return prompting.lettered(stem, item.choices) + "\nAnswer:"

        return self._layout(question)

    def ranked(self) -> Layout:
        layout = self._layout(lambda item: self._framed(_split_system(item.input)[1]))
        return replace(layout, answer=lambda item: item.choices[LETTERS.index(item.targets[0])])

    def _layout(self, question: Callable[[Item], Prompt]) -> Layout:
        return Layout(question=question, preamble=self._preamble, examples=self.examples)

    def _preamble(self, item: Item) -> str:
        system = (_split_system(item.input)[0] or self.system).strip()
        return system and system + "\n\n"

    def _turns(self, item: Item) -> Prompt:
        *earlier, last = as_messages(_split_system(item.input)[1])
        if item.choices:
            last = Message(
                role="user", content=prompting.ask_for_letter(last.content, item.choices)
            )
        return (*earlier, last)

    def _framed(self, prompt: Prompt) -> str:
        if not isinstance(prompt, str):
            return as_text(prompt) + "\n\nAssistant:"
        return prompt if self.verbatim else f"Question: {prompt}\nAnswer:"
