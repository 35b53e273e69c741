"""Patching attention heads in the plainest way, and prompts for the indirect-object task."""

# Wang et al. (2022): a negative name mover, three S-inhibition heads, an induction head and a name
# mover. Each has the sign of its effect.
CIRCUIT = {(10, 7): -1, (8, 6): 1, (5, 5): 1, (8, 10): 1, (9, 9): 1, (7, 9): 1}

# Model-written. The answer is the first name, until that is the one repeated.
_STORIES = [
    ("When {a} and {b} got to the station, {s} handed a ticket to", "Laura", "David"),
    ("After {b} and {a} left the office, {s} gave the keys to", "James", "Sarah"),
    ("While {a} and {b} were working in the garden, {s} passed a spade to", "Emily", "Robert"),
    ("Then {b} and {a} had lunch at the school, and {s} gave an apple to", "Paul", "Alice"),
]
INDIRECT_OBJECTS = [
    {
        "prompt": story.format(a=answer, b=rival, s=rival),
        "against": story.format(a=answer, b=rival, s=answer),
        "answer": f" {answer}",
        "rival": f" {rival}",
    }
    for story, answer, rival in _STORIES
]


def plain_effect(module, failing, passing, answer, rival, parts, pairs=None):
    """A function from a group of (layer, head) to its effect, by one whole pass.

    `parts` has each layer's attention output matrix under (layer, "heads"), and any MLP under
    (layer, None). `pairs` maps failing positions to passing ones; by default each to itself.
    """
    import torch

    pairs = pairs or {at: at for at in range(len(failing))}
    kept, count = {}, getattr(module.config, "num_attention_heads", 1)

    def margin(tokens, act):
        def on_input(key):
            return lambda _, args: act(key, args[0][0])

        def on_output(key):
            def hook(_, __, output):
                states = output if torch.is_tensor(output) else output[0]
                act(key, states.view(len(tokens), -1))

            return hook

        hooks = [
            part.register_forward_pre_hook(on_input(key))
            if key[1]
            else part.register_forward_hook(on_output(key))
            for key, part in parts.items()
        ]
        with torch.no_grad():
            logits = module(torch.tensor([tokens]), use_cache=False, logits_to_keep=1).logits
        for hook in hooks:
            hook.remove()
        return float(logits[0, -1, answer] - logits[0, -1, rival])

    high = margin(passing, lambda key, states: kept.update({key: states.clone()}))
    low = margin(failing, lambda key, states: None)

    def effect(group):
        def restore(key, states):
            width = states.shape[-1] // count
            for layer, head in group:
                if key == (layer, None if head is None else "heads"):
                    part = slice(None) if head is None else slice(head * width, (head + 1) * width)
                    states[[*pairs], part] = kept[key][[*pairs.values()], part]

        return (margin(failing, restore) - low) / (high - low)

    return effect


def gpt2_effect(hooked, case):
    """`plain_effect` for one of `INDIRECT_OBJECTS`."""
    module = hooked.architecture.module
    parts = {(at, "heads"): block.attn.c_proj for at, block in enumerate(module.transformer.h)}
    (passing, (answer,)), (failing, (rival,)) = (
        hooked.split(case["prompt"], case["answer"]),
        hooked.split(case["against"], case["rival"]),
    )
    return plain_effect(module, failing, passing, answer, rival, parts)
