"""The work that is timed, and how each tool is asked to do it."""

import math
from dataclasses import dataclass

from lm_eval_peer import Job

NEW_TOKENS = 64
STOP = ("Question:", "</s>", "<|im_end|>")  # those of both tools' GSM8K


@dataclass(frozen=True)
class Row:
    title: str
    task: str  # evalsure's name, and the folder of the authors' files
    definition: str  # lm-eval's
    shots: int
    items: int
    emulated_items: int  # where the processor lacks the dtype, and lm-eval is far slower
    target: float
    floors: tuple[float | None, float | None]  # where packed weights gain, and where they do not
    trial_items: int = 1  # the least that a batch size is tried on
    sequences: int = 1  # that lm-eval runs for an item
    samples: int = 1
    temperature: float | None = None  # None for scoring
    flags: tuple[str, ...] = ()

    @property
    def generates(self):
        return self.temperature is not None


_GSM8K = {"task": "gsm8k", "definition": "gsm8k/gsm8k.yaml", "shots": 5}
ROWS = {
    "mmlu": Row(
        title="MMLU anatomy, 5-shot",
        task="mmlu",
        definition="mmlu/default/mmlu_anatomy.yaml",
        shots=5,
        items=100,
        emulated_items=4,
        target=12,
        floors=(10.2, 5.5),
        trial_items=4,
        flags=("--subset", "anatomy"),
    ),
    "hellaswag": Row(
        title="HellaSwag, 0-shot",
        task="hellaswag",
        definition="hellaswag/hellaswag.yaml",
        shots=0,
        items=60,
        emulated_items=4,
        target=5,
        floors=(4.1, 2.3),
        trial_items=8,
        sequences=4,
    ),
    "gsm8k": Row(
        title="GSM8K, 5-shot, greedy",
        **_GSM8K,
        items=16,
        emulated_items=2,
        target=5,
        floors=(4.7, None),
        temperature=0,
    ),
    "samples": Row(
        title="GSM8K, 5-shot, sampled",
        **_GSM8K,
        items=2,
        emulated_items=1,
        target=8,
        floors=(None, None),
        samples=16,
        temperature=0.8,
    ),
}


def evalsure_arguments(row, data):
    arguments = [row.task, *row.flags, "--data", data / row.task, "--shots", row.shots]
    arguments += ["--limit", row.items, "--no-shuffle", "--samples", row.samples]
    if row.generates:
        arguments += ["--max-tokens", NEW_TOKENS]
    if row.temperature:
        arguments += ["--temperature", row.temperature]
    return arguments


def lm_eval_job(row, data, batch_size, *, trial=False):
    """The whole row, or for a trial the least of it that fills a batch."""
    items, samples = row.items, row.samples
    if trial:
        samples = min(samples, batch_size)
        needed = math.ceil(batch_size / (row.sequences * samples))
        items = min(items, max(row.trial_items, needed))
    generation = {"max_gen_toks": NEW_TOKENS} if row.generates else {}
    if row.temperature:
        # transformers would otherwise keep only the 50 likeliest tokens.
        generation |= {"do_sample": True, "temperature": row.temperature, "top_k": 0}
    folder = str(data / row.task)
    return Job(row.definition, folder, items, row.shots, batch_size, samples, generation)
