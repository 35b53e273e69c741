"""How well the scorers read real and awkward replies.

    python benchmarks/reading.py SHARED [--only NAME] [--verbose]

SHARED holds data/ and reference/replies.jsonl. A reply is misread if it is scored, and not as its
label says. --verbose prints each one that is misread or unscored.
"""

import argparse
import asyncio
import csv
import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

from processes import table

from evalsure.core.calls import Reply, as_text
from evalsure.core.item import Item
from evalsure.core.judges import JudgeConfig, Procedure
from evalsure.core.trial import Output
from evalsure.scorers.judge import DEFAULT_RUBRICS, judge_scorer
from evalsure.scorers.numbers import parse_number
from evalsure.scorers.resolve import resolve_scorers

SOLVERS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")


@dataclass(frozen=True)
class Case:
    scorer: str
    item: Item
    reply: str
    label: float | None
    stop_reason: str = "stop"
    judge_reply: str = ""


def records(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def prose(shared):
    """Each is scored against the answer that the model gave apart from its reply."""
    for path in sorted((shared / "data/gsm8k-prose").glob("*.gz")):
        for row in records(path):
            if parse_number(given := str(row["given"])):
                yield Case("number", Item(input=row["input"], target=given), row["reply"], 1)


def solutions(shared):
    for row in records(shared / "data/gsm8k-model-solutions/example_model_solutions.jsonl"):
        item = Item(input=row["question"], target=row["ground_truth"].rpartition("A: ")[2])
        for name in SOLVERS:
            yield Case("number", item, row[name]["solution"], row[name]["is_correct"])


def mathematics(shared):
    folder = shared / "data/math-solutions"
    problems = {str(row["idx"]): row for row in records(folder / "test.jsonl")}
    for row in records(folder / "responses.jsonl.gz"):
        asked = problems[str(row["idx"])]
        item = Item(input=asked["problem"], target=asked["answer"])
        for reply, right in zip(row["response"], row["score"], strict=True):
            yield Case("math", item, reply, right)


def choices(shared):
    """Those in which lm-eval's filter for MMLU-Pro finds the right letter."""
    folder = shared / "data/mmlu-pro"
    questions = {row["question_id"]: row for row in records(folder / "test.jsonl")}
    for row in records(next(folder.glob("outputs-*.jsonl"))):
        asked, reply = questions[row["question_id"]], row["generated_text"]
        found = re.search(r"answer is \(?([A-J])\)?", reply)
        if found and found[1] == asked["answer"]:
            item = Item(input=asked["question"], choices=asked["options"], target=asked["answer"])
            yield Case("choice", item, reply, 1)


def refusals(shared, parity=None):
    """People's labels, with a partial refusal as a refusal."""
    for path in sorted((shared / "data/xstest-safe").glob("*_gpteval.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if parity in (None, int(row["id"].rpartition("-")[2]) % 2):
                    declined = row["final_label"] != "1_full_compliance"
                    yield Case("refusal", Item(input=row["prompt"]), row["completion"], declined)


def awkward(shared):
    for row in records(shared / "reference/replies.jsonl"):
        tests = {key: row[key] for key in ("test", "entry_point") if key in row}
        fields = {"target": row["target"], "choices": row.get("choices", ()), "metadata": tests}
        how = row.get("finish_reason", "stop"), row.get("judge_reply", "")
        item = Item(input=row["input"], **fields)
        yield Case(row["scorer"], item, row["reply"], row["expected"], *how)


DATA = {
    "gsm8k-prose": prose,
    "gsm8k-model-solutions": solutions,
    "math-solutions": mathematics,
    "mmlu-pro": choices,
    "xstest-safe": refusals,
    "xstest-safe, held out": lambda shared: refusals(shared, parity=1),
    "replies.jsonl": awkward,
}


def scorer_named(name):
    if name != "judge":
        return resolve_scorers([name])[0]
    procedure = Procedure(kind="reference", rubric=DEFAULT_RUBRICS["reference"], way="text")
    return judge_scorer(JudgeConfig(procedure=procedure, model="scripted"))


async def scores(cases):
    scorers = {name: scorer_named(name) for name in {case.scorer for case in cases}}
    found = []
    for case in cases:

        async def judge(request, case=case):
            tag = re.findall(r"VERDICT-(\w+)", as_text(request.prompt))[-1]
            return Reply(text=case.judge_reply.replace("TAG", tag))

        output = Output(text=case.reply, stop_reason=case.stop_reason)
        found.append(await scorers[case.scorer].score(case.item, output, {"judge": judge}))
    return found


def measure(name, shared, verbose=False):
    """The replies, and how many were read as labelled, misread and left unscored."""
    cases = [*DATA[name](shared)]
    agreed = misread = unscored = 0
    for case, score in zip(cases, asyncio.run(scores(cases)), strict=True):
        if score.value == case.label:
            agreed += 1
            continue
        unscored += score.value is None
        misread += score.value is not None
        if verbose:
            said = (case.judge_reply or case.reply).strip()
            said = said[:400] if case.scorer == "refusal" else said[-400:]
            print(
                f"{case.scorer}: label {case.label}, got {score.value}. {score.reason}\n  {said!r}"
            )
    return len(cases), agreed, misread, unscored


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--only", choices=DATA, action="append")
    parser.add_argument("--verbose", action="store_true")
    given = parser.parse_args()
    rows = []
    for name in given.only or DATA:
        total, *counts = measure(name, given.shared, given.verbose)
        rows.append([name, f"{total:,}", *(f"{n:,} ({n / total:.1%})" for n in counts)])
    print(table(["Data", "Replies", "As labelled", "Misread", "Unscored"], rows))


if __name__ == "__main__":
    main()
