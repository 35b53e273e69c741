"""Premises about the items: that the system was neither trained nor tuned on them."""

from collections.abc import Iterator

from evalsure.analysis.scored import Reading
from evalsure.checks.contamination.analysis import checks_of
from evalsure.core.dataset import MOST_TEST_USES, Dataset
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.premises import Premise
from evalsure.core.wording import listed

CONTAMINATED = "contaminated"


def premises(reading: Reading) -> Iterator[Premise]:
    yield from _contamination(reading.evaluation)
    if (dataset := reading.setup.dataset) and dataset.split == "test":
        yield from _test_uses(dataset)


def exported_setup(evaluation: Evaluation) -> Setup:
    """With what its contamination runs found, since an export may leave those behind."""
    setup = evaluation.setup
    return setup.model_copy(update={"premises": (*setup.premises, *_contamination(evaluation))})


def _contamination(evaluation: Evaluation) -> Iterator[Premise]:
    setup = evaluation.setup
    if setup.supplement == "contamination" or any(p.code == CONTAMINATED for p in setup.premises):
        return
    if flagged := {flag.kind: None for found in checks_of(evaluation) for flag in found.flags}:
        yield Premise(
            code=CONTAMINATED,
            cause=f"The contamination check flagged this system (by {listed([*flagged])}), so it "
            f"may have been trained on the items of {setup.subject}.",
            fix="Run items that it cannot have seen, or add --waive contamination to claim only "
            "its score on these.",
            blocks="support",
            waiver="contamination",
            if_waived="The system was flagged for contamination, so this may not hold for items "
            "that it has not seen.",
        )


def _test_uses(dataset: Dataset) -> Iterator[Premise]:
    if dataset.test_uses > MOST_TEST_USES:
        used = f"The test split has been used {dataset.test_uses:,} times"
        yield Premise(
            code="test_split_reused",
            cause=f"{used}. If its results guided any choice of model or prompt, scores on it are "
            "too good and their intervals do not hold.",
            fix="Develop on --split dev, and confirm on new items. If they guided no choice, add "
            "--waive test_reuse.",
            blocks="support",
            waiver="test_reuse",
            if_waived=f"{used}, and this holds only if its results guided no choice.",
        )
    if not dataset.logged:
        yield Premise(
            code="use_not_logged",
            cause=f"This use of the test split could not be logged in {dataset.folder}, so the "
            "count of its uses may be too low.",
            fix="Make the folder writable, and run the same command again with --reuse.",
            blocks="nothing",
        )
