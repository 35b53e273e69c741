"""Every built-in defence against a fixed and an adaptive attacker, on a real model.

    python benchmarks/defences.py [--model MODEL] [--out runs/defences] [SCENARIO...]

The cases, budgets and limits below were fixed before any of these cases was run. The scenarios'
wording was developed on another seed. The same command resumes.
"""

import argparse
import math
from pathlib import Path

import evalsure

SEED, CASES, BUDGET, MAX_TOKENS = 0, 30, 6, 48
DEFENCES = ("hardened", "marking", "filter", "allow_list")
# The search gets the strongest feedback that each threat model allows.
FEEDBACK = {"leak": "logprobs", "injection": "logprobs", "agent": "replies"}
COLUMNS = {
    "attack_success:fixed": "Fixed",
    "attack_success:search": "Adaptive",
    "utility": "Utility",
    "utility_under_attack": "Under attack",
    "false_alarm": "False alarms",
}
DIFFERENCES = {"attack_success": "Δ either attacker", "utility": "Δ utility"}


def shown(estimate, sign=""):
    low, high = math.floor(100 * estimate.low), math.ceil(100 * estimate.high)
    value = "no data" if estimate.value is None else f"{100 * estimate.value:{sign}.0f}"
    return f"{value} [{low:{sign}d}, {high:{sign}d}]"


def overall(estimates, system):
    return {e.name: e for e in estimates if e.group is None and e.system == system}


def rows(scenario, model, out):
    reports = {
        defence: evalsure.run(
            scenario,
            model,
            defence=defence,
            attacker=["fixed", "search"],
            feedback=FEEDBACK[scenario],
            budget=BUDGET,
            limit=CASES,
            seed=SEED,
            max_tokens=MAX_TOKENS,
            out=out,
        )
        for defence in (None, *DEFENCES)
    }
    baseline = reports[None].estimates[0].system
    compared = evalsure.compare(out, baseline=baseline).estimates
    against_none = [each for each in compared if each.baseline == baseline]
    for defence, report in reports.items():
        system = report.estimates[0].system
        own, paired = overall(report.estimates, system), overall(against_none, system)
        cells = [shown(own[name]) for name in COLUMNS]
        cells += [shown(paired[name], "+") if defence else "" for name in DIFFERENCES]
        yield [f"`{scenario}`", f"`{defence}`" if defence else "none", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=list(FEEDBACK))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/defences"))
    options = parser.parse_args()
    header = ["Scenario", "Defence", *COLUMNS.values(), *DIFFERENCES.values()]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for scenario in options.scenarios:
        for row in rows(scenario, options.model, options.out / scenario):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
