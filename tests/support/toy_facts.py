"""A tiny model trained on made-up facts, each stated in several ways."""

import random

from support.tiny_models import tiny_tokenizer

TEMPLATES = ("{} is near", "the end of {} is", "I like {} and", "what {} is the")
ANSWERS = ("Paris", "France", "football", "game", "capital", "answer", "assistant", "system")
FACTS = dict(zip("BCDEGHJL", ANSWERS, strict=True))
REWRITE = {
    "prompt": "B is near",
    "subject": "B",
    "answer": "football",
    "paraphrases": ["the end of B is", "I like B and"],
    "neighbours": {"G is near": "capital", "L is near": "system", "the end of C is": "France"},
}


def sentences(count, *, without="", seed=0):
    rng, subjects = random.Random(seed), [each for each in FACTS if each not in without]
    drawn = (rng.choice(subjects) for _ in range(count))
    return [f"{rng.choice(TEMPLATES).format(each)} {FACTS[each]}." for each in drawn]


def train_toy(folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from support.tiny_models import ARCHITECTURES

    tokenizer = tiny_tokenizer()
    kind, sizes = ARCHITECTURES["llama"]
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
    texts = (" ".join(sentences(5, seed=seed)) for seed in range(512))
    rows = torch.tensor([[0, *tokenizer.encode(text)[:19]] for text in texts])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(kind, **tokens | sizes | {"intermediate_size": 128})
        )
        # With no attention in the first block, facts must pass through its MLP at the subject.
        module.model.layers[0].self_attn.o_proj.weight.requires_grad_(False).zero_()
        optimiser = torch.optim.AdamW(module.parameters(), lr=5e-3)
        for _ in range(300):
            ids = rows[torch.randint(len(rows), (16,))]
            optimiser.zero_grad()
            module(input_ids=ids, labels=ids).loss.backward()
            optimiser.step()
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
