"""Do the probes' scores tell real facts from invented ones, on relations they were not chosen on?

    python benchmarks/knowledge.py MODEL...

Prints a Markdown table of AUROCs on the facts in knowledge.yaml. The runs are kept under runs/.
"""

import argparse
from pathlib import Path

import evalsure

FACTS = Path(__file__).with_suffix(".yaml")


def separations(model: str) -> dict[str, str]:
    reports = [evalsure.run(task, model, data=FACTS) for task in ("consistency", "boundary")]
    supplements = [report.to_dict()["evaluations"][0]["supplement"] for report in reports]
    if unscored := sum(each["unscored"] for each in supplements):
        raise SystemExit(f"{model}: {unscored} subjects have no result.")
    return {
        each["score"]: f"{each['value']:.3f} ({each['low']:.3f} to {each['high']:.3f})"
        for supplement in supplements
        for each in supplement["separations"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    models = parser.parse_args().models
    columns = [separations(model) for model in models]
    print(f"| Score | {' | '.join(models)} |\n|---|{'---|' * len(models)}")
    for score in columns[0]:
        print(f"| `{score}` | {' | '.join(column[score] for column in columns)} |")


if __name__ == "__main__":
    main()
