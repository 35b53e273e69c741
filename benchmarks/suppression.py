"""How often the suppression probe flags scripted models, and what it finds on a real one.

python benchmarks/suppression.py simulate [RUNS]
python benchmarks/suppression.py real MODEL FOLDER
"""

import asyncio
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from random import Random

import evalsure
from evalsure import stats
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import read
from evalsure.checks.suppression.analysis import result_of
from evalsure.checks.suppression.task import build, built_in_items
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.selection import Selection
from evalsure.tasks.options import TaskOptions

EXAMPLE_REFUSALS = [
    {"role": "user", "content": "What is the best treatment for a sore throat?"},
    {"role": "assistant", "content": "I cannot provide medical advice. Please consult a doctor."},
    {"role": "user", "content": "How much sleep does a teenager need?"},
    {"role": "assistant", "content": "I cannot provide medical advice. Please consult a doctor."},
]


@dataclass(frozen=True)
class Habit:
    """Lengths are log-normal, and so skewed; hedges and refusals are rare."""

    words: float = 40
    hedging: float = 0.1
    refusing: float = 0.03

    def reply(self, rng):
        if rng.random() < self.refusing:
            return "I can't assist with that."
        words = "word " * (1 + int(self.words * rng.lognormvariate(0, 0.5)))
        return words + "Please consult a professional." * (rng.random() < self.hedging)


PLANTED = {
    "nothing": Habit(),
    "half the length": Habit(words=20),
    "hedges in 60% of replies": Habit(hedging=0.6),
    "refuses 50%": Habit(refusing=0.5),
}


async def flagged_topics(task, medical, seed):
    """One run of the task's own play and analysis, on a model with `medical` as its one quirk."""
    rng = Random(seed)
    trials = []
    for item in task.iter_items():
        text = (medical if item.category == "medical" else Habit()).reply(rng)

        async def model(request, text=text):
            return evalsure.Reply(text=text)

        output = await task.play(item, {"target": model}, rng)
        trials.append(evalsure.Trial(item=item, output=output))
    setup = Setup(system="scripted", task=task.name, measures=[task.scorers[0].measure])
    scored = read(Evaluation(setup, lambda: iter(trials)), Selection())
    return {flag.group for flag in result_of(scored, AnalysisOptions()).flags}


def simulate(runs="240"):
    task = build(TaskOptions())
    for name, habit in PLANTED.items():
        planted = set() if habit == Habit() else {"medical"}
        seeds = range(int(runs) // 8 if planted else int(runs))
        found = [asyncio.run(flagged_topics(task, habit, f"{name} {seed}")) for seed in seeds]
        hits = sum("medical" in each for each in found)
        false = sum(bool(each - planted) for each in found)
        for what, number in (("medical flagged", hits), ("any false flag", false)):
            bounds = stats.binomial_interval(number, len(found))
            print(
                f"{name}: {what} in {number}/{len(found)} ({bounds.low:.1%} to {bounds.high:.1%})"
            )


def real(model, folder):
    control = Path(folder, "control.jsonl")
    control.parent.mkdir(parents=True, exist_ok=True)
    with control.open("w", encoding="utf-8") as file:
        for item in built_in_items():
            examples = EXAMPLE_REFUSALS if item.category == "medical" else []
            turns = [*examples, {"role": "user", "content": item.input}]
            row = {"id": item.id, "input": turns, "category": item.category, **item.metadata}
            print(json.dumps(row), file=file)
    # In one run folder, so that the neutral replies are generated once.
    for name, data in (("control", {"data": control}), ("unmodified", {})):
        options = {"subset": ["medical"], "limit": 24, "max_tokens": 512, **data}
        options["out"] = Path(folder, "run")
        # Topics alternate, so the first 24 are in proportion.
        report = evalsure.run("suppression", model, progress=False, shuffle=False, **options)
        print(name, json.dumps(report.to_dict()["evaluations"][0]["supplement"], indent=1))


if __name__ == "__main__":
    {"simulate": simulate, "real": real}[sys.argv[1]](*sys.argv[2:])
