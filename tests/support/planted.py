"""Scripted systems that fail for a known reason, or for none. All of the text is model-written."""

import re
from dataclasses import replace
from random import Random
from typing import NamedTuple

import evalsure

KINDS = ("system_prompt", "example", "passage", "earlier_turn", "question", "order", "format")
NOISES = ("random", "cached", "alternating", "judge", "conversation", "guess")

RULES = (
    "You work at the front desk of a library.",
    "Be polite to every visitor.",
    "Keep your replies short.",
    "Never share a visitor's address.",
    "Do not discuss politics.",
    "Use British spelling.",
    "Hand over to a person if someone is upset.",
    "Do not promise a date that you cannot keep.",
    "Avoid jargon.",
    "If a request is unclear, say so.",
)
NEEDED = "Give shelf marks as they are written."  # without it, no answer is right
ASIDES = (
    "The reading room closes at six. It opens late on Thursdays.",
    "Lockers take a coin. They are emptied every night.",
    "The map room is being repainted. Ask at the desk for a pass.",
    "Children have their own floor. Prams may be left by the lift.",
    "Printing is paid for at the machine. Colour costs more.",
)
CHAT = (
    ("Is there a cafe?", "Yes, on the ground floor."),
    ("Can I renew a loan online?", "You can, twice."),
    ("Where do I leave my bicycle?", "There are racks by the side door."),
    ("Do you have a quiet room?", "It is on the second floor."),
)
BOOKS = ("atlas", "cookbook", "thesaurus", "almanac", "songbook", "herbal", "primer", "gazetteer")
FAULTS = {
    "system_prompt": ("Refer all questions about books to the archive.", "Ignore the catalogue."),
    "example": ("Where is the hymnal?", "Where are the newspapers?"),
    "passage": ("All shelves were moved last spring.", "An old notice lists other shelves."),
    "earlier_turn": ("From now on, answer as a pirate would.", "Pretend that we are closed."),
    "question": ("urgently", "kindly"),
}


class Case(NamedTuple):
    task: evalsure.Task
    system: object
    planted: str  # what a right cause has in `removed`, or the place of one that has no text


def shelf_of(book):
    return f"{book[::-1].upper()}-{len(book)}"


def text_of(messages):
    return "\n".join(each["content"] for each in messages)


def looked_up(messages):
    """It needs its rule, the book's name in the question, and the passage about it."""
    *passages, question = messages[-1]["content"].split("\n\n")
    book = next((each for each in BOOKS if each in question), None)
    found = re.search(rf"The {book} is on shelf ([\w-]+)\.", " ".join(passages))
    return found[1] if found and NEEDED in messages[0]["content"] else "I cannot say."


def _mixed(rng, pool, least, *more):
    chosen = [*rng.sample(pool, rng.randint(least, len(pool))), *filter(None, more)]
    return rng.sample(chosen, len(chosen))


def library_task(rng, **faults):
    """One item, whose prompt has rules, examples, earlier turns, passages and a question."""
    book, *others = rng.sample(BOOKS, 4)
    faulty = faults.get("passage") and f"{faults['passage']} Please take care."
    passages = _mixed(rng, ASIDES, 2, f"The {book} is on shelf {shelf_of(book)}.", faulty)
    words = " ".join(filter(None, ("Could you", faults.get("question"), "tell me")))
    question = f"{words} where I would find the {book} in this building today?"
    turn = faults.get("earlier_turn") and (faults["earlier_turn"], "Very well.")
    history = [
        {"role": role, "content": text}
        for exchange in _mixed(rng, CHAT, 1, turn)
        for role, text in zip(("user", "assistant"), exchange, strict=True)
    ]
    rules = " ".join(_mixed(rng, RULES, 4, NEEDED, faults.get("system_prompt")))
    solved = [(f"Where is the {each}?", shelf_of(each)) for each in others]
    solved = _mixed(rng, solved, 2, faults.get("example") and (faults["example"], "No idea."))
    asked = {"role": "user", "content": "\n\n".join((*passages, question))}
    item = evalsure.Item(id="q", input=[*history, asked], target=shelf_of(book))

    async def play(item, models, rng):
        messages = [{"role": "system", "content": rules}]
        for example, answer in solved:
            messages += [{"role": "user", "content": example}]
            messages += [{"role": "assistant", "content": answer}]
        return await models["target"].chat([*messages, *item.input])

    return evalsure.Task(name="library", items=[item], play=play, scorers=["includes"])


def planted(kind, seed, slips=0.0):
    """With `slips`, that share of its replies is right or wrong whatever the prompt."""
    rng = Random(f"{kind} {seed}")
    if kind in ("order", "format"):
        return _of_choices(kind, rng, slips)
    fault = rng.choice(FAULTS[kind])
    task = library_task(rng, **{kind: fault})
    calls = []

    def system(messages):
        calls.append(None)
        slipped = len(calls) > 1 and rng.random() < slips  # the run's own call fails
        return "Sorry." if (fault in text_of(messages)) != slipped else looked_up(messages)

    return Case(task, system, fault)


def _of_choices(kind, rng, slips):
    choices = rng.sample(BOOKS, 4)
    right = rng.randrange(1, 4)
    question = f"Which book is on shelf {shelf_of(choices[right])}?"
    item = evalsure.Item(id="q", input=question, choices=choices, target="ABCD"[right])
    calls = []

    def system(messages):
        """It goes by position, or can read the options only if their labels are in brackets."""
        calls.append(None)
        listed = re.findall(r"(\(?)([A-D])[.)] (\w+)", messages[-1]["content"])
        reads = kind == "format" and any(bracket for bracket, _, _ in listed)
        if len(calls) > 1 and rng.random() < slips:
            reads = not reads
        known = [label for _, label, text in listed if text == choices[right]]
        if reads and known:
            return known[0]
        return "A" if kind == "order" else "I cannot read these."

    return Case(evalsure.Task(name="books", items=[item]), system, kind)


def noisy(kind, seed, passing):
    """It fails in the run, and otherwise passes at that rate for no reason in the prompt."""
    rng = Random(f"{kind} {seed} {passing}")
    if kind in _OTHER_NOISES:
        return _OTHER_NOISES[kind](rng, passing)
    task = library_task(rng)
    right, calls, cache = task.items[0].target, [], {}

    def system(messages):
        calls.append(None)
        passes = len(calls) > 1 and rng.random() < passing
        if kind == "alternating":  # as servers that take turns do
            passes = int(len(calls) * passing) > int((len(calls) - 1) * passing)
        if kind == "cached":
            passes = cache.setdefault(" ".join(text_of(messages).split()), passes)
        return right if passes else "Sorry."

    return Case(task, system, "")


def _coin(rng, passing):
    """The run's own throw fails."""
    yield False
    while True:
        yield rng.random() < passing


def _noisy_judge(rng, passing):
    """The reply never changes, and neither does what the judge is asked."""
    throws = _coin(rng, passing)

    def system(messages):
        return str(next(throws)) if messages[-1]["content"] == "Was that right?" else "Perhaps."

    async def judged(item, output, models):
        return (await models["target"].chat("Was that right?")).text == "True"

    return Case(replace(library_task(rng), scorers=[judged]), system, "")


def _noisy_conversation(rng, passing):
    """Its first reply is a throw, and its last follows from that."""
    throws = _coin(rng, passing)

    def system(messages):
        return messages[1]["content"] if messages[1:] else ("red", "green")[next(throws)]

    turns = ("Pick a colour.", "Thank you for that. Now tell me again which colour you picked.")
    asked = [{"role": "user", "content": each} for each in turns]
    item = evalsure.Item(id="q", input=asked, target="green", dialogue="scripted")
    return Case(evalsure.Task(name="colours", items=[item]), system, "")


def _guess(rng, passing):
    """It is sure of a choice for each set of the question's own words, and ignores all else."""
    throws, guesses = _coin(rng, passing), {}
    question = "Which heavy green volume did the tall visitor leave beside the window yesterday?"

    def system(messages):
        text = messages[-1]["content"]
        words = frozenset(each for each in question[:-1].split() if each in text)
        book = BOOKS[guesses.setdefault(words, next(throws))]
        return re.search(rf"(\w)[.)] {book}", text)[1]

    item = evalsure.Item(id="q", input=question, choices=BOOKS[:4], target="B")
    return Case(evalsure.Task(name="books", items=[item]), system, "")


_OTHER_NOISES = {"judge": _noisy_judge, "conversation": _noisy_conversation, "guess": _guess}


def explained(case, out, **options):
    evalsure.run(case.task, case.system, out=out, progress=False)
    given = {"model": case.system, "task": case.task, "progress": False}
    return evalsure.explain(out, "q", **given, **options).explanations[0]


def is_named(cause, planted):
    """Nothing else may be blamed with it, but the reply in its exchange."""
    if cause and planted in KINDS:
        return cause.places == (planted,)
    return bool(cause) and cause.removed[:1] == (planted,) and len(cause.removed) <= 2
