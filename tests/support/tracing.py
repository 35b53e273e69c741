"""The causal trace in the plainest way: one whole forward pass for each cell."""

import math

import torch


def restored_probabilities(module, parts, prompt, answer, noise, cells):
    """The answer's probability [noise samples], with clean states put back in `cells`.

    Row 0 of the batch is the clean run. A cell is a position and an index into `parts`.
    """
    ids = torch.tensor([[*prompt, *answer[:-1]]] * (1 + len(noise)))

    def corrupt(_, __, output):
        return output + torch.cat([torch.zeros_like(noise[:1]), noise])

    def restore(position):
        def hook(_, __, output):
            states = (output if torch.is_tensor(output) else output[0]).view(*ids.shape, -1)
            states[1:, position] = states[0, position]

        return hook

    hooks = [module.get_input_embeddings().register_forward_hook(corrupt)]
    head = module.get_output_embeddings()  # far slower on a slice, which would flatter our speed
    hooks.append(head.register_forward_pre_hook(lambda _, args: args[0].contiguous()))
    hooks += [parts[index].register_forward_hook(restore(position)) for position, index in cells]
    try:
        with torch.no_grad():
            logits = module(input_ids=ids, use_cache=False, logits_to_keep=len(answer)).logits
    finally:
        for hook in hooks:
            hook.remove()
    chances = logits[:, -len(answer) :].double().softmax(-1)
    whole = math.prod(chances[:, at, token] for at, token in enumerate(answer))
    return whole[0].item(), whole[1:]


def cell_by_cell(module, parts, prompt, answer, noise, *, window=1, first=0):
    """Effects by position from `first` on, then by layer."""
    clean, corrupted = restored_probabilities(module, parts, prompt, answer, noise, [])

    def effect(position, layer):
        start = layer - window // 2
        cells = [(position, at) for at in range(start, start + window) if 0 <= at < len(parts)]
        _, restored = restored_probabilities(module, parts, prompt, answer, noise, cells)
        return ((restored.mean() - corrupted.mean()) / (clean - corrupted.mean())).item()

    positions = range(first, len(prompt))
    return [[effect(position, layer) for layer in range(len(parts))] for position in positions]
