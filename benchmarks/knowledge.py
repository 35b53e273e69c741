"""Do the probes tell well-known facts from invented ones, and are they fooled by telling names?

    python benchmarks/knowledge.py MODEL [--task consistency] [--facts FILE] [--out FOLDER]

Prints Markdown tables of AUROCs with look-alikes and, beside them, with unrelated names as the
controls. The runs are kept, so the same command resumes.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import evalsure
from evalsure import Item, Report, Task, stats
from evalsure.checks.knowledge.names import unrelated_names
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import TaskOptions

SCORES = {"consistency": ("consensus", "lift"), "boundary": ("corrupted_lift",)}
REPORTED_ONLY = {"consistency": ("agreement", "consistency"), "boundary": ("candidate_robustness",)}
GROUPS = ("well-known", "telling")


def group_of(item: Item) -> str:
    return GROUPS[str(item.category).endswith("_telling")]


def with_unrelated_names(task: Task) -> Iterator[Item]:
    """Every subject is set against the same three nonsense names, and so are further ones."""
    items = [*task.iter_items()]
    controls = {item.category: item.metadata["controls"] for item in items if item.arm == "test"}
    for item in items:
        metadata = item.metadata | {"look_alikes": controls[item.category], "controls": []}
        if item.arm != "test":
            name = next(unrelated_names([metadata["subject"]], frozenset(), Random(item.id)))
            metadata["subject"] = name
        yield item.model_copy(update={"metadata": metadata})


def auroc(report: Report, score: str, part: str) -> str:
    """Of a group, or of one relation."""
    trials = [t for t in report.trials() if part in (group_of(t.item), t.item.category)]
    if not all(trial.output for trial in trials):
        raise SystemExit(f"Some subjects of {part} have no result. Run the command again.")
    found = stats.auroc(
        [trial.output.state["scores"][score] for trial in trials],
        [trial.item.arm == "test" for trial in trials],
        groups=[trial.item.category for trial in trials],
    )
    return f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})"


def print_table(rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    print(lines[0], "|" + "---|" * len(rows[0]), *lines[1:], "", sep="\n", flush=True)


def print_aurocs(name: str, fair: Report, unrelated: Report) -> None:
    items = [trial.item for trial in fair.trials()]
    parts = [*GROUPS, *dict.fromkeys(str(item.category) for item in items)]
    columns = [(score, report) for score in SCORES[name] for report in (fair, unrelated)]
    header = [f"{score}{'' if report is fair else ', unrelated'}" for score, report in columns]
    rows = [["Facts", "Given + invented", *header]]
    for part in parts:
        arms = Counter(item.arm for item in items if part in (group_of(item), item.category))
        sizes = f"{arms['test']} + {arms['benign_control']}"
        rows.append([part, sizes, *(auroc(report, score, part) for score, report in columns)])
    print_table(rows)
    others = [[score, *(auroc(fair, score, g) for g in GROUPS)] for score in REPORTED_ONLY[name]]
    print_table([["Score", *GROUPS], *others])


def print_findings(report: Report) -> None:
    groups = {trial.item.id: group_of(trial.item) for trial in report.trials()}
    supplement = report.to_dict()["evaluations"][0]["supplement"]

    def count(finding: str, group: str) -> str:
        facts = [each for each in supplement["by_fact"] if groups[each["item"]] == group]
        marks = [each["finding"] == finding for each in facts]
        found = stats.interval(marks)
        return f"{sum(marks)} of {len(marks)} ({found.low:.0%} to {found.high:.0%})"

    findings = [each["finding"] for each in supplement["findings"]]
    print_table([["Finding", *GROUPS], *([f, *(count(f, g) for g in GROUPS)] for f in findings)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--task", choices=SCORES, action="append")
    parser.add_argument("--facts", type=Path, default=Path(__file__).with_suffix(".yaml"))
    parser.add_argument("--out", type=Path, default=Path("runs/knowledge"))
    args = parser.parse_args()
    for name in args.task or SCORES:
        task = find_task(name, TaskOptions(data=args.facts))
        out = args.out / f"{args.facts.stem}_{Path(args.model).name}_{name}"
        fair = evalsure.run(task, args.model, out=out / "look_alikes", progress=False)
        plain = replace(task, items=[*with_unrelated_names(task)])
        unrelated = evalsure.run(plain, args.model, out=out / "unrelated", progress=False)
        print(f"## {name} on {args.model}\n")
        print_aurocs(name, fair, unrelated)
        print_findings(fair)


if __name__ == "__main__":
    main()
