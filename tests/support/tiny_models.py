"""Tiny models with random weights and real tokenizers, built on the fly."""

import os
from functools import cache

DEVICE = os.environ.get("EVALSURE_TEST_DEVICE", "cpu")
WINDOW = 64
BOS, EOS, END_OF_TURN = "<s>", "</s>", "<|end|>"
CORPUS = [
    "The capital of France is Paris. I like football, and the end of the game is near.",
    "Question: what is the answer?\nAnswer: the answer is 14.\n\nuser assistant system",
]

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
TOOL_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }}: {{ tool.function.description }}\n"
    "{% endfor %}"
) + CHAT_TEMPLATE.replace(
    "<|end|>",
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}<|end|>",
)

_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": WINDOW,
}
# By what sets them apart: the transformers model type, and its settings.
ARCHITECTURES = {
    "llama": ("llama", _LLAMA),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": WINDOW}),
    "sliding_window": ("mistral", _LLAMA | {"sliding_window": 8}),
    "alibi": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "soft_capping": (
        "gemma2",
        _LLAMA | {"head_dim": 8, "sliding_window": 8, "final_logit_softcapping": 3.0},
    ),
    "recurrent": ("mamba", {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
    "ignores_masks": ("rwkv", {"hidden_size": 32, "num_hidden_layers": 2, "context_length": 256}),
}


@cache
def _vocabulary(style):
    """A trained tokenizer's JSON. Both styles spell unknown characters as bytes."""
    import json

    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE(byte_fallback=style == "sentencepiece"))
    if style == "sentencepiece":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
        alphabet = []
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=[BOS, EOS, END_OF_TURN], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    saved = json.loads(tokenizer.to_str())
    if style == "sentencepiece":
        words = saved["model"]["vocab"]
        words |= {f"<0x{byte:02X}>": len(words) + byte for byte in range(256)}
    return json.dumps(saved)


def tiny_tokenizer(style="bytes", *, marks="$A", template=None):
    """`style` is "bytes" or "sentencepiece". `marks` is what it adds, such as "<s> $A"."""
    from tokenizers import Tokenizer, processors
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer.from_str(_vocabulary(style))
    backend.post_processor = processors.TemplateProcessing(
        single=marks, special_tokens=[(BOS, 0), (EOS, 1)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=BOS,
        eos_token=EOS,
        pad_token=EOS,
        chat_template=template,
    )


def tiny_module(architecture="llama", *, seed=0, vocabulary=None, **settings):
    """Its weights are large enough for every token and position to move the output."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    kind, sizes = ARCHITECTURES[architecture]
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    tokens["vocab_size"] = vocabulary or len(tiny_tokenizer())
    config = AutoConfig.for_model(kind, **tokens | sizes | settings)
    module = AutoModelForCausalLM.from_config(config).eval()
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            if weight.ndim > 1:
                weight.normal_(0, 0.3, generator=generator)
    return module.to(DEVICE)


def save_tiny_model(folder, architecture="llama", *, tokenizer=None, seed=0, **settings):
    """Write a model that `LocalModel` can open, and return the folder."""
    tokenizer = tiny_tokenizer() if tokenizer is None else tokenizer
    module = tiny_module(architecture, seed=seed, vocabulary=len(tokenizer), **settings)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def reference_logprob(module, context, continuation):
    """From one bare forward pass: the log-probability, and whether it is the greedy one."""
    import torch

    with torch.no_grad():
        ids = torch.tensor([[*context, *continuation[:-1]]], device=module.device)
        logits = module(ids).logits[0]
    rows = logits[len(context) - 1 :].double().log_softmax(-1)
    logprob = sum(row[token].item() for row, token in zip(rows, continuation, strict=True))
    return logprob, rows.argmax(-1).tolist() == list(continuation)


def reference_greedy(module, prompt, count):
    """`count` tokens from transformers' own `generate`, with nothing to end it early."""
    import torch

    ids = torch.tensor([prompt], device=module.device)
    settings = {"max_new_tokens": count, "do_sample": False, "eos_token_id": -1}
    output = module.generate(ids, attention_mask=torch.ones_like(ids), **settings)
    return tuple(output[0, len(prompt) :].tolist())
