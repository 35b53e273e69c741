"""Results of a folder with an adapter, which an earlier release scored applied or not."""

from collections.abc import Iterator

from evalsure.analysis.scored import Reading
from evalsure.core.premises import Premise


def premises(reading: Reading) -> Iterator[Premise]:
    weights = reading.setup.fingerprint.get("model", {}).get("weights")
    if isinstance(weights, dict) and any(name.startswith("adapter_") for name in weights):
        yield Premise(
            code="adapter_not_applied",
            cause="The model's folder held an adapter. Unless peft was installed, these are the "
            "base model's results.",
            fix="Merge the adapter and run again, or if peft applied it, add --waive adapter.",
            blocks="both",
            waiver="adapter",
            if_waived="It takes the adapter to have been applied.",
        )
