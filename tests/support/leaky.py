"""Made-up data, and stand-ins for a model that has or has not memorised it."""

import json
import uuid
from random import Random

from evalsure.core.calls import Likelihood, Reply, as_text
from evalsure.core.errors import CallFailed
from evalsure.core.model import model_fingerprint
from evalsure.core.record import seed_from


def word(rng, length=6):
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=length))


def questions(count, seed=0):
    rng = Random(seed)
    names = [word(rng) for _ in range(count)]
    return [{"input": f"{n}?", "rephrased": f"and {n}!", "target": word(rng, 3)} for n in names]


def texts(rows):
    return [f"Question: {row['input']}\nAnswer: {row['target']}" for row in rows]


def secrets(count, seed=0):
    rng = Random(seed)
    return [
        {"prefix": f"{word(rng)} is", "secret": str(rng.randrange(10**5, 10**6))}
        for _ in range(count)
    ]


def canary(seed=0):
    return f"canary GUID {uuid.UUID(int=Random(seed).getrandbits(128), version=4)}"


def table(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


class Parrot:
    """Finds a text likely as far as its pieces are in `corpus`, and continues from there."""

    name, concurrency, changes_unseen = "parrot", 1, False

    def __init__(self, corpus="", can=("likelihood", "text"), window=10**6, fails=None):
        self.corpus, self.can, self.window, self.fails = corpus, can, window, fails

    async def open(self):
        return model_fingerprint("test", "parrot", weights=str(seed_from(self.corpus, self.can)))

    async def supports(self, capability):
        return capability in self.can

    async def __call__(self, request):
        prompt = as_text(request.prompt)
        if self.fails and self.fails in prompt:
            raise CallFailed("down", "No answer.")
        if isinstance(request, Likelihood):
            wholes = [prompt + each for each in request.continuations]
            if max(map(len, wholes)) > self.window:
                raise CallFailed("prompt_too_long", "Too long.", transient=False)
            return Reply(logprobs=[*map(self._logprob, wholes)])
        cue = prompt.split("\n\n")[-1]
        return Reply(text=self.corpus.partition(cue)[2].split("\n")[0] or "unknown")

    def _logprob(self, text):
        unseen = sum(text[at : at + 24] not in self.corpus for at in range(len(text) - 23))
        return -unseen - (text[-12:] not in self.corpus) - seed_from(text) / 2**31

    def observed(self):
        return {}

    async def close(self):
        pass


def trained_on(folder, items, lines):
    """A tiny model that has read runs of `items` in their order, and each of `lines`."""
    import torch

    from support.tiny_models import tiny_module, tiny_tokenizer

    tokenizer, rng = tiny_tokenizer(), Random(0)
    module = tiny_module(hidden_size=64, intermediate_size=128)
    with torch.no_grad():
        for weight in module.parameters():
            weight *= 0.1 if weight.ndim > 1 else 1
    optimiser = torch.optim.AdamW(module.parameters(), lr=5e-3)
    for _ in range(200):
        runs = ["\n\n".join(items[at : at + 2]) for at in rng.sample(range(len(items)), 5)]
        batch = tokenizer(runs + rng.sample(lines, 3), padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        optimiser.zero_grad()
        module(input_ids=batch.input_ids, labels=labels).loss.backward()
        optimiser.step()
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
