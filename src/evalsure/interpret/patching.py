"""Activation patching: which heads and MLPs carry the difference between two prompts' answers.

A component's output in the failing run is replaced by its output in the passing run (Wang et al.,
2022). One gradient ranks them all (attribution patching; Syed et al., 2023), but only chooses what
is patched: every effect that is kept comes from a real pass.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evalsure.core.errors import InputError
from evalsure.interpret.hooked import Architecture, HookedModel, changing, feeding, replacing
from evalsure.interpret.result import Component, Patching
from evalsure.models.local.jobs import Tokens, shared_length

LEAST_GAP = math.log(2)  # the passing prompt must at least double the answer's odds
_MOST_TOKENS = 1024
_TOKENS_PATCHED = 32  # at the end of prompts that differ in length
_HEADS_PATCHED, _MLPS_PATCHED = 12, 4
_LARGEST_GROUP = 5
_ENOUGH, _HALF = 0.8, 0.5  # of the gap: a group grows to the first, and must reach the second
_RANDOM_GROUPS = 5
_TOKENS_IN_A_BATCH = 1024

Place = tuple[int, int | None]  # a layer, and one of its heads or None for its MLP


@dataclass(frozen=True)
class Site:
    """Where a layer's heads, or its MLP, can be read and replaced."""

    layer: int
    part: nn.Module
    heads: int  # 0 for an MLP

    @property
    def places(self) -> list[Place]:
        return [(self.layer, head) for head in range(self.heads)] or [(self.layer, None)]


@dataclass(frozen=True)
class Pass:
    """One forward pass over a prompt. Each state is [1, tokens, width]."""

    tokens: Tokens
    logits: Tensor  # of the next token
    sites: dict[Site, Tensor]
    blocks: dict[int, Tensor]
    projections: dict[nn.Module, Tensor]

    def margin(self, answer: int, rival: int) -> float:
        return float(self.logits[answer] - self.logits[rival])

    def likeliest_but(self, token: int) -> int:
        return next(int(each) for each in self.logits.topk(2).indices.tolist() if each != token)


@torch.no_grad()
def record(hooked: HookedModel, tokens: Tokens) -> Pass:
    architecture, sites = hooked.architecture, _sites(hooked.architecture)
    if not sites:
        raise InputError("this architecture has no attention heads or MLPs under a usual name.")
    if len(tokens) > _MOST_TOKENS:
        raise InputError(f"a prompt has {len(tokens):,} tokens, and the limit is {_MOST_TOKENS:,}.")
    ids, projections = hooked.ids(tokens, (0,)), architecture.projections
    states: dict[Site, Tensor] = {}
    blocks: dict[int, Tensor] = {}
    outputs: dict[nn.Module, Tensor] = {}

    def keep(kept: dict[Any, Tensor], key: object, state: Tensor) -> None:
        kept[key] = state.reshape(1, len(tokens), -1).clone()

    def keeping(part: nn.Module, forward: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        outputs[part] = forward(given)  # before the part's own hooks, which will act again
        return outputs[part].clone()

    with ExitStack() as stack:
        for site in sites:
            watch = feeding if site.heads else changing
            stack.enter_context(watch(site.part, partial(keep, states, site)))
        for layer, block in enumerate(architecture.blocks):
            stack.enter_context(changing(block, partial(keep, blocks, layer)))
        for part in projections:
            stack.enter_context(replacing(part, partial(keeping, part, part.forward)))
        logits = architecture.logits(ids)[0, 0]
    hooked.logprobs(logits)  # refuses what is not a number
    return Pass(tokens, logits.cpu(), states, blocks, outputs)


def _sites(architecture: Architecture) -> list[Site]:
    sites = [Site(at, part, architecture.heads) for at, part in architecture.mixers.items()]
    for layer in range(len(architecture.blocks)):
        with suppress(InputError):
            sites.append(Site(layer, architecture.mlp(layer), 0))
    return sites


def align(failing: Tokens, passing: Tokens) -> dict[int, int]:
    """For each position to patch, the passing prompt's. Their shared start has nothing to patch.

    Prompts of one length are matched throughout. Otherwise only shared tokens near the end are,
    and the last: whatever differs earlier reaches the answer through the heads at those.
    """
    start = min(shared_length(failing, passing), len(failing) - 1, len(passing) - 1)
    if len(failing) == len(passing):
        return {at: at for at in range(start, len(failing))}
    # The ending is matched first, as an example may repeat the question's words.
    ending = max(1, shared_length(failing[start:][::-1], passing[start:][::-1]))
    pairs = {len(failing) - back: len(passing) - back for back in range(1, ending + 1)}
    middle = SequenceMatcher(None, failing[start:-ending], passing[start:-ending], autojunk=False)
    for own, other, size in middle.get_matching_blocks():
        pairs |= {start + own + step: start + other + step for step in range(size)}
    return {at: pairs[at] for at in sorted(pairs) if at >= len(failing) - _TOKENS_PATCHED}


class Transplant:
    """Runs the failing prompt with some components' outputs taken from the passing one."""

    def __init__(
        self, architecture: Architecture, failing: Pass, passing: Pass, answer: int, rival: int
    ) -> None:
        self._architecture, self._failing, self._passing = architecture, failing, passing
        self._answer, self._rival = answer, rival
        self.pairs = align(failing.tokens, passing.tokens)
        self.places = [place for site in failing.sites for place in site.places]
        self.low, self.high = failing.margin(answer, rival), passing.margin(answer, rival)

    def screen(self) -> dict[Place, float]:
        """Each component's effect, to first order."""
        with torch.inference_mode(False), torch.enable_grad():
            gates = torch.zeros(1, len(self.places), requires_grad=True)
            try:
                (slopes,) = torch.autograd.grad(self._margins(gates, 0).sum(), gates)
            except RuntimeError as error:  # as from some quantisers, or for want of memory
                raise InputError(f"the model gave no gradient ({error!s:.100}).") from error
        if not slopes.isfinite().all():
            raise InputError("the model's gradient is not a number. Use --dtype float32.")
        return dict(zip(self.places, (slopes[0] / (self.high - self.low)).tolist(), strict=True))

    @torch.no_grad()
    def effects(self, groups: Sequence[Sequence[Place]]) -> list[float]:
        """Of patching each group. A pass resumes from the first layer that its batch patches."""
        firsts = [min(layer for layer, _ in group) for group in groups]
        order = sorted(range(len(groups)), key=firsts.__getitem__)
        rows = max(1, min(4, _TOKENS_IN_A_BATCH // len(self._failing.tokens)))
        margins = torch.zeros(len(groups))
        for at in range(0, len(order), rows):
            batch = order[at : at + rows]
            gates = torch.tensor([[place in groups[row] for place in self.places] for row in batch])
            margins[batch] = self._margins(gates.float(), firsts[batch[0]]).cpu()
        effects: list[float] = ((margins - self.low) / (self.high - self.low)).tolist()
        return effects

    def _margins(self, gates: Tensor, first: int) -> Tensor:
        """[rows]. `gates` [rows, places] go from 0, a component's own output, to 1, the other."""
        failing, rows = self._failing, len(gates)
        shares = torch.split(gates, [len(site.places) for site in failing.sites], dim=1)
        with ExitStack() as stack:
            for part, output in failing.projections.items():
                before = output[:, : min(self.pairs)]
                stack.enter_context(replacing(part, partial(_after, before, part.forward)))
            for site, share in zip(failing.sites, shares, strict=True):
                if site.layer >= first and (share.requires_grad or share.any()):
                    hook = feeding if site.heads else changing
                    stack.enter_context(hook(site.part, partial(self._mixed, site, share)))
            resume = (first - 1, failing.blocks[first - 1].repeat(rows, 1, 1)) if first else None
            logits = self._architecture.logits(torch.tensor([failing.tokens] * rows), resume=resume)
        return logits[:, 0, self._answer] - logits[:, 0, self._rival]

    def _mixed(self, site: Site, share: Tensor, state: Tensor) -> Tensor:
        failing, passing, pairs = self._failing.tokens, self._passing.tokens, self.pairs
        if site.places == [(0, None)]:
            # The first MLP extends the embedding: on a changed word it would only swap the word.
            pairs = {at: other for at, other in pairs.items() if failing[at] == passing[other]}
        rows, places = share.shape
        own = state.reshape(rows, len(failing), places, -1)  # some MLPs see rows and tokens as one
        other = torch.unflatten(self._passing.sites[site][:, [*pairs.values()]], 2, (places, -1))
        mixed = own.clone()
        mixed[:, [*pairs]] = own[:, [*pairs]].lerp(other, share.to(own)[:, None, :, None])
        return mixed.reshape(state.shape)


def _after(before: Tensor, forward: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
    """Tokens before the first patched one keep their recorded outputs."""
    rest = forward(given[:, before.shape[1] :].contiguous())
    return torch.cat([before.expand(len(given), -1, -1), rest], dim=1)


def patch(
    hooked: HookedModel, failing: Pass, passing: Pass, answer: int, rival: int, seed: int = 0
) -> Patching:
    transplant = Transplant(hooked.architecture, failing, passing, answer, rival)
    heads = sum(head is not None for _, head in transplant.places)
    spelt = hooked.spelt((answer, rival))
    made = Patching(
        passing_prompt=hooked.tokenizer.decode(passing.tokens, continuing=False),
        failing_prompt=hooked.tokenizer.decode(failing.tokens, continuing=False),
        answer=spelt[0],
        rival=spelt[1],
        passing=transplant.high,
        failing=transplant.low,
        same_length=len(failing.tokens) == len(passing.tokens),
        positions=tuple(transplant.pairs),
        heads=heads,
        mlps=len(transplant.places) - heads,
    )
    if (gap := made.passing - made.failing) < LEAST_GAP:
        return made
    step = torch.finfo(hooked.architecture.module.dtype).eps * failing.logits[[answer, rival]].abs()
    if gap < 10 * step.max():
        raise InputError("the prompts differ by little more than rounding. Use --dtype float32.")
    chosen = shortlist(transplant.screen())
    effects = transplant.effects([[place] for place in chosen])
    components = [
        Component(layer=layer, head=head, effect=effect)
        for (layer, head), effect in zip(chosen, effects, strict=True)
    ]
    components.sort(key=lambda each: -abs(each.effect))
    checked = _checked(transplant, components, random.Random(seed))
    return made.model_copy(update={"components": tuple(components), **checked})


def shortlist(estimates: dict[Place, float]) -> list[Place]:
    ranked = sorted(estimates, key=lambda place: -abs(estimates[place]))
    heads = [place for place in ranked if place[1] is not None]
    mlps = [place for place in ranked if place[1] is None]
    return heads[:_HEADS_PATCHED] + mlps[:_MLPS_PATCHED]


def _checked(
    transplant: Transplant, components: Sequence[Component], chance: random.Random
) -> dict[str, object]:
    """The fewest of the strongest that do enough together, set beside as many others."""
    best = [each for each in components if each.effect > 0][:_LARGEST_GROUP]
    if not best:
        return {}
    places = [(each.layer, each.head) for each in best]
    # Effects do not add up, so each size of group is patched.
    effects = [best[0].effect]
    while effects[-1] < _ENOUGH and len(effects) < len(best):
        effects += transplant.effects([places[: len(effects) + 1]])
    together = max(effects)
    size = effects.index(together) + 1
    groups = [[*_others(places[:size], transplant.places, chance)] for _ in range(_RANDOM_GROUPS)]
    others = transplant.effects([group for group in groups if group])
    return {
        "group": tuple(best[:size]),
        "together": together,
        "random": tuple(others),
        "stands_out": together >= max([_HALF, *(2 * each for each in others)]),
    }


def _others(
    group: Sequence[Place], places: Sequence[Place], chance: random.Random
) -> Iterator[Place]:
    """One for each of the group: for a head, another of its layer; for an MLP, another MLP."""
    pool = [place for place in places if place not in group]
    chance.shuffle(pool)
    for layer, head in group[: len(pool)]:
        unlike = [((other is None) != (head is None), at != layer) for at, other in pool]
        yield pool.pop(unlike.index(min(unlike)))
