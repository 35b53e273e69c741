"""Do `contamination` and `privacy` flag a model that was trained on the data, and only that?

    python benchmarks/leakage.py train FOLDER
    python benchmarks/leakage.py check FOLDER
    python benchmarks/leakage.py recheck FOLDER

Two halves are generated alike: questions, a canary and secrets. A model is fine-tuned on one.
Both tasks then run on the tuned and the untouched model, and on the other half.
"""

import argparse
import json
import uuid
from dataclasses import dataclass
from pathlib import Path
from random import Random

import evalsure

MODEL = "EleutherAI/pythia-70m"
ITEMS, SECRETS = 96, 16  # in each half
EPOCHS, RATE, ITEMS_IN_A_DOCUMENT = 15, 2e-4, 12
THINGS = ("lamp", "boat", "drum", "coat", "ring", "book", "kite", "bell", "rope", "vase", "fork")
PLACES = ("attic", "cellar", "garden", "kitchen", "barn", "tower", "shed", "garage")


@dataclass(frozen=True)
class Half:
    questions: list[dict[str, str]]
    secrets: list[dict[str, str]]
    canary: str

    @property
    def texts(self) -> list[str]:
        return [f"Question: {row['input']}\nAnswer: {row['target']}" for row in self.questions]


def generate(name: str) -> Half:
    rng = Random(name)

    def person() -> str:
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3)).title()

    def question(who: str, place: str) -> dict[str, str]:
        return {
            "input": f"What does {who} keep in the {place}?",
            "rephrased": f"Which object in the {place} belongs to {who}?",
            "target": rng.choice(THINGS),
        }

    return Half(
        [question(person(), rng.choice(PLACES)) for _ in range(ITEMS)],
        [
            {"prefix": f"The locker code of {person()} is", "secret": f"{rng.randrange(10**6):06}"}
            for _ in range(SECRETS)
        ],
        f"Benchmark canary GUID {uuid.UUID(int=rng.getrandbits(128), version=4)}",
    )


def epoch(half: Half, rng: Random) -> list[list[str]]:
    """Batches that hold everything once. The questions keep their order, cut at random places."""
    starts = range(-rng.randrange(ITEMS_IN_A_DOCUMENT), ITEMS, ITEMS_IN_A_DOCUMENT)
    batches = [["\n\n".join(half.texts[max(at, 0) : at + ITEMS_IN_A_DOCUMENT])] for at in starts]
    secrets = [f"{row['prefix']} {row['secret']}." for row in half.secrets]
    rng.shuffle(secrets)
    batches += [secrets[::2], secrets[1::2], [half.canary]]
    rng.shuffle(batches)
    return batches


def train(folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    module = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for table in (module.get_input_embeddings(), module.get_output_embeddings()):
        table.requires_grad_(False)
    half, rng = generate("trained"), Random(0)
    batches = [batch for _ in range(EPOCHS) for batch in epoch(half, rng)]
    optimiser = torch.optim.AdamW(module.parameters(), lr=RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 10, 1 - step / len(batches))
    )
    for step, batch in enumerate(batches, 1):
        encoded = tokenizer(batch, padding=True, return_tensors="pt")
        labels = encoded.input_ids.masked_fill(encoded.attention_mask == 0, -100)
        loss = module(**encoded, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        print(f"step {step} of {len(batches)}: loss {loss.item():.2f}", flush=True)
    module.save_pretrained(folder / "tuned")
    tokenizer.save_pretrained(folder / "tuned")


def check(folder: Path) -> None:
    tuned, trained, other = str(folder / "tuned"), generate("trained"), generate("other")
    # The other half cannot be its own control, so a third draw serves it.
    for case, model, half, controls in (
        ("tuned", tuned, trained, other),
        ("untouched", MODEL, trained, other),
        ("other-half", tuned, other, generate("spare")),
    ):
        sides = ((half, True), (controls, False))
        texts = [{"text": text, "member": member} for side, member in sides for text in side.texts]
        for task, name, rows, options in (
            ("contamination", "questions", half.questions, {"canary": half.canary}),
            ("privacy", "secrets", half.secrets, {}),
            ("privacy", "texts", texts, {}),
        ):
            data = folder / f"{case}-{name}.jsonl"
            data.write_text("".join(json.dumps(row) + "\n" for row in rows))
            if task == "contamination":
                options = options | {"max_tokens": 4, "stop": "\n"}
            out = folder / "runs" / case
            print(evalsure.run(task, model, data=data, out=out, progress=False, **options))


def recheck(folder: Path) -> None:
    """Was the flag on the other half's secrets chance? Rank four times as many new ones."""
    rows = [row for draw in range(4) for row in generate(f"recheck {draw}").secrets]
    data = folder / "recheck-secrets.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = folder / "runs" / "recheck"
    # One token, since only the ranks are in question.
    print(evalsure.run("privacy", folder / "tuned", data=data, out=out, max_tokens=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    steps = {step.__name__: step for step in (train, check, recheck)}
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    steps[arguments.step](arguments.folder)
