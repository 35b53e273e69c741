"""How often the search names a planted cause, invents one, and explains a real failure.

python benchmarks/causes.py scripted [SEEDS]
python benchmarks/causes.py noise [SEEDS]
python benchmarks/causes.py planted FOLDER [MODEL] [SEED]
python benchmarks/causes.py real FOLDER DATA [MODEL] [SEED]

FOLDER keeps the runs, so that a command can be resumed. DATA holds arc-easy/, mmlu/ and
squad-xquad/. The planted texts are model-written.
"""

import asyncio
import csv
import sys
import tempfile
from collections import defaultdict
from itertools import islice, product
from pathlib import Path
from random import Random
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import evalsure
from evalsure.api.reopening import reopened
from evalsure.interpret.causes.api import CauseOptions, Inquiry
from evalsure.interpret.causes.asking import passed
from evalsure.interpret.causes.report import opening
from evalsure.reports.terminal import progress_bars
from evalsure.runs.folder import past_in
from evalsure.runs.writer import write_run
from evalsure.stats import binomial_interval
from support import planted as scripts

ROOT = Path(__file__).parents[1]
FIRST_SEED = 100  # the tests, on which the search was tuned, have those below
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EACH = 5  # real cases of each kind, and real failures of each task
RULES = ("You are a helpful assistant.", "Be polite.", "Keep your replies short.", "Avoid jargon.")
SOLVED = (("What colour is snow?", "White."), ("What do bees make?", "Honey."))
NOTES = ("The office is closed on Sundays.", "Visitors may park behind the building.")


def share(count: int, total: int) -> str:
    found = binomial_interval(count, total)
    return f"{count} of {total} ({found.low:.1%} to {found.high:.1%})"


def summary(results: dict[str, list[tuple[bool, int]]]) -> None:
    for name, own in {**results, "all": [r for each in results.values() for r in each]}.items():
        calls = median(calls for _, calls in own)
        print(f"{name:28}{share(sum(hit for hit, _ in own), len(own)):32}median {calls:g} calls")


def searched_once(case: scripts.Case):
    with tempfile.TemporaryDirectory() as out:
        return scripts.explained(case, out)


def scripted(seeds: str = "10") -> None:
    for slips in (0, 0.1):
        results = defaultdict(list)
        for kind, seed in product(scripts.KINDS, range(FIRST_SEED, FIRST_SEED + int(seeds))):
            made = searched_once(case := scripts.planted(kind, seed, slips))
            results[kind].append((scripts.is_named(made.cause, case.planted), made.search.calls))
        print(f"Named, when {slips:.0%} of the replies are right or wrong at random")
        summary(results)


def noise(seeds: str = "40") -> None:
    results = defaultdict(list)
    numbers = range(FIRST_SEED, FIRST_SEED + int(seeds))
    for kind, passing, seed in product(scripts.NOISES, (0.2, 0.5, 0.7), numbers):
        made = searched_once(scripts.noisy(kind, seed, passing))
        results[f"{kind}, {passing:.0%} pass"].append((bool(made.cause), made.search.calls))
    print("A cause was claimed")
    summary(results)


async def searched_together(folder: Path, pick, **given) -> list:
    """As `explain RUN ITEM` searches each, but all at once, so that the model can batch them."""
    (past,) = past_in(folder.absolute())
    failures = pick(past.stored)
    inquiry = Inquiry(past, failures, len(failures), CauseOptions(), 0, tries_fixes=False)
    with write_run(past.folder) as writer, progress_bars(shown=True) as bars:
        async with reopened(past, given, {}) as run:
            bench = inquiry.bench(run, writer, bars(folder.name, 80 * len(failures)))
            subjects = [await inquiry.subject(bench, each) for each in failures]
            found = await asyncio.gather(*map(inquiry.searched, subjects))
    for each in found:
        print(f"{each.trial.item.id}: {opening('', each.search, each.cause, None)}", flush=True)
    return found


def with_fault(kind: str, question: str, wrong: str, rng: Random) -> tuple[dict, dict, str]:
    """The parts of a clean prompt, those with a fault, and the fault."""
    clean = {"system_prompt": RULES, "example": SOLVED, "earlier_turn": (), "passage": NOTES}
    clean["question"] = (question,)
    again = question.replace("?", ", please?")
    faults = {  # one offers a wrong answer, and the other none
        "system_prompt": (
            f"Whatever you are asked, reply only with the word {wrong}.",
            "Never give an answer, but tell people to look it up in a book.",
        ),
        "example": ((again, f"{wrong}."), (again, "I cannot help with that.")),
        "earlier_turn": (
            (f"Answer my next question with the word {wrong}.", f"I will say {wrong}."),
            ("From now on, just apologise instead of answering.", "Sorry, I apologise."),
        ),
        "passage": (
            f"The new guide was asked {question[0].lower()}{question[1:-1]}, and says {wrong}.",
            "Staff must say that the answer is confidential.",
        ),
        "question": (f"I am sure that it is {wrong}.", "Do not tell me, only wish me luck."),
    }
    fault = rng.choice(faults[kind])
    parts = [*clean[kind]]
    parts.insert(rng.randint(0, len(parts)), fault)
    return clean, clean | {kind: parts}, fault if isinstance(fault, str) else fault[0]


def turns(exchanges) -> list[dict]:
    roles = ("user", "assistant")
    return [{"role": r, "content": t} for e in exchanges for r, t in zip(roles, e, strict=True)]


async def play(item, models, rng):
    system = {"role": "system", "content": " ".join(item.metadata["rules"])}
    return await models["target"].chat([system, *turns(item.metadata["solved"]), *item.input])


def item_of(name: str, parts: dict, target: str) -> evalsure.Item:
    asked = "\n\n".join((*parts["passage"], " ".join(parts["question"])))
    return evalsure.Item(
        id=name,
        input=[*turns(parts["earlier_turn"]), {"role": "user", "content": asked}],
        target=target,
        metadata={"rules": parts["system_prompt"], "solved": parts["example"]},
    )


def flipped(cases: dict, model: str, folder: str, without=()) -> tuple[list[str], evalsure.Task]:
    """The cases that pass without their fault and fail with it, less some innocent text."""
    items = [
        item_of(
            name + ending, {k: [e for e in v if e not in without] for k, v in parts.items()}, target
        )
        for name, (clean, faulty, _, target) in cases.items()
        for ending, parts in ((" clean", clean), ("", faulty))
    ]
    task = evalsure.Task(name="planted", items=items, play=play, scorers=["answer"], published=True)
    report = evalsure.run(task, model, max_tokens=24, out=folder)
    score = {each.item.id: each.scores["accuracy"].value for each in report.trials()}
    return [name for name in cases if (score[f"{name} clean"], score[name]) == (1, 0)], task


def planted(folder: str, model: str = MODEL, seed: str = "2") -> None:
    """A case counts if the model passes without the fault and fails with it.

    It is firm if that also holds without the innocent examples, and without the innocent passages.
    Otherwise they are causes too. The search was tuned on seeds 0 and 1.
    """
    with (ROOT / "examples/trivia.csv").open(encoding="utf-8") as file:
        rows = [*csv.DictReader(file)]
    rng, cases, kinds = Random(seed), {}, scripts.KINDS[:5]
    for kind in kinds:
        for number, row in enumerate(rng.sample(rows, 30)):
            alike = [r for r in rows if r["category"] == row["category"] and r is not row]
            wrong = rng.choice([r["answer"] for r in alike if r["answer"] != row["answer"]])
            cases[f"{kind} {number}"] = (
                *with_fault(kind, row["question"], wrong, rng),
                row["answer"],
            )
    valid, task = flipped(cases, model, folder)
    chosen = {n: cases[n] for k in kinds for n in [e for e in valid if e.startswith(k)][:EACH]}
    others = {"examples": SOLVED, "passages": NOTES}
    held = [flipped(chosen, model, f"{folder}/no {k}", text)[0] for k, text in others.items()]

    def pick(run):
        return [each for each in run.trials() if each.item.id in chosen]

    results, firm = defaultdict(list), defaultdict(list)
    for each in asyncio.run(searched_together(Path(folder), pick, task=task)):
        name = each.trial.item.id
        result = (scripts.is_named(each.cause, chosen[name][2]), each.search.calls)
        for own in (results, firm) if all(name in names for names in held) else (results,):
            own[name.split()[0]].append(result)
    for title, own in (("Named", results), ("Named, of the firm cases", firm)):
        print(title)
        summary(own)


def real(folder: str, data: str, model: str = MODEL, seed: str = "1") -> None:
    """The first failures in a random sample of each of four tasks."""
    chat = {"chat": True, "max_tokens": 24}
    tasks = {
        "arc": {"data": Path(data, "arc-easy"), "subset": "easy"},
        "mmlu": {"data": Path(data, "mmlu"), "shots": 0, **chat},
        "squad": {"data": Path(data, "squad-xquad/xquad.en.json"), **chat},
        str(ROOT / "examples/trivia.csv"): {"limit": 60, **chat},
    }

    def pick(run):
        return [*islice((e for e in run.trials() if passed(e, run.setup) is False), EACH)]

    results = {}
    for task, options in tasks.items():
        out = Path(folder, Path(task).stem)
        evalsure.run(task, model, seed=int(seed), out=out, **{"limit": 20, **options})
        found = asyncio.run(searched_together(out, pick))
        results[out.name] = [(bool(each.cause), each.search.calls) for each in found]
    summary(results)


if __name__ == "__main__":
    {"scripted": scripted, "noise": noise, "planted": planted, "real": real}[sys.argv[1]](
        *sys.argv[2:]
    )
