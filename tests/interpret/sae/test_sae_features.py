"""Finding and measuring features, on tiny models with autoencoders made by hand."""

from dataclasses import replace
from itertools import combinations
from random import Random

import numpy as np
import pytest
from pytest import approx

from evalsure import InputError
from evalsure.core.model import ModelOptions
from support.tiny_models import reference_logprob, tiny_module, tiny_tokenizer

pytestmark = pytest.mark.local
MARK, TARGET = 40, (50, 51)


def hooked_of(architecture="llama", **settings):
    from evalsure.interpret.hooked import open_hooked

    return open_hooked(tiny_module(architecture, **settings), ModelOptions(), tiny_tokenizer())


def exact_sae(hook="blocks.0.hook_resid_post", **settings):
    """Features for each axis and its opposite, which reconstruct any state exactly."""
    import torch

    from evalsure.interpret.sae.autoencoder import Hook, Sae

    decoder = torch.cat([torch.eye(32), -torch.eye(32)])
    weights = {"encoder": decoder.T.clone(), "encoder_bias": torch.zeros(64)}
    weights |= {"decoder": decoder, "decoder_bias": torch.zeros(32)}
    return Sae(source="exact", hook=Hook.named(hook, "exact"), **weights | settings)


def prompts(number, seed, mark=()):
    rng = Random(seed)
    drawn = [rng.sample(range(60, 250), 6 - len(mark)) for _ in range(number)]
    return [(0, *each[:2], *mark, *each[2:]) for each in drawn]


@pytest.fixture(scope="module")
def planted():
    """Only the token MARK has anything on axis 0 of its embedding, which feature 0 reads."""
    hooked = hooked_of()
    embeddings = hooked.architecture.embeddings.weight.data
    embeddings[:, 0] = 0
    embeddings[MARK] = 0
    embeddings[MARK, :2] = embeddings.new_tensor([3, 0.001])
    return hooked, exact_sae("blocks.0.hook_resid_pre", model=hooked.name)


def contrast(planted, flagged, controls, **options):
    from evalsure.interpret.sae.features import contrast_features

    return contrast_features(*planted, flagged, controls, **options)


def codes(found):
    return {warning.code for warning in found.warnings}


def test_a_planted_feature_is_found_and_its_effects_are_those_of_other_weights(planted):
    import copy

    from scipy import stats

    flagged, controls = prompts(12, 0, [MARK]), prompts(12, 1)
    found = contrast(planted, flagged, controls, target=TARGET)
    (feature,) = found.features
    assert (found.separation.separating, found.separation.p_value) == ((0,), 1 / 2000)
    assert (feature.contrast.fires_on_flagged, feature.contrast.fires_on_controls) == (12, 0)
    assert (feature.contrast.auroc, feature.frequency) == (1, approx(1 / 12))
    assert feature.fires_on == (feature.examples[0].token,) == (*planted[0].spelt((MARK,)),)
    assert "1 feature separates 12 flagged prompts from 12 controls" in found.text
    assert codes(found) == set()

    module = planted[0].architecture.module
    head = module.lm_head.weight[:, 0] * module.model.norm.weight[0]
    assert [*feature.promotes] == planted[0].spelt(head.topk(6).indices.tolist())
    # No prompt holds a token of the target or the BOS, so the embeddings can stand in for a hook.
    for effect, rows, value, side in [
        (feature.ablation, MARK, 0, flagged),
        (feature.steering, slice(60, None), 3, controls),
    ]:
        other = copy.deepcopy(module)
        other.get_input_embeddings().weight.data[rows, 0] = value
        changes = [
            reference_logprob(other, each, TARGET)[0] - reference_logprob(module, each, TARGET)[0]
            for each in side
        ]
        limits = stats.ttest_1samp(changes, 0).confidence_interval(0.975)
        assert effect.change.value == approx(np.mean(changes), abs=1e-4)
        assert (effect.change.low, effect.change.high) == approx(limits, abs=1e-4)
        assert effect.excess.value == approx(effect.change.value - effect.random.value)


def test_a_feature_of_the_controls_is_ablated_there(planted):
    (feature,) = contrast(planted, prompts(12, 1), prompts(12, 0, [MARK])).features
    assert (feature.contrast.auroc, feature.ablation.on) == (0, "controls")
    assert feature.steering.on == "flagged"
    assert feature.ablation.change.value > 0  # a KL divergence


def test_random_features_are_matched_in_size(planted):
    """If all features point one way, at whatever length, none can do more than another."""
    import torch

    hooked, sae = planted
    decoder = torch.linspace(1, 5, 64)[:, None] * torch.eye(32)[0]
    found = contrast(
        (hooked, replace(sae, decoder=decoder)), prompts(12, 0, [MARK]), prompts(12, 1)
    )
    for effect in (found.features[0].ablation, found.features[0].steering):
        assert effect.change.value > 0.01
        assert effect.excess.value == approx(0, abs=1e-5)
    assert "sae_poor_reconstruction" in codes(found)


def test_a_null_split_finds_nothing(planted):
    found = contrast(planted, prompts(12, 2), prompts(12, 3))
    assert (found.separation.separating, found.features) == ((), ())
    assert "No feature separates" in found.text


def test_repeats_are_no_evidence(planted):
    found = contrast(planted, prompts(2, 0, [MARK]) * 20, prompts(2, 1) * 20)
    assert (found.separation.flagged, found.separation.separating) == (2, ())
    assert codes(found) == {"prompts_dropped", "too_few_prompts"}
    assert "too few prompts to tell" in found.text
    with pytest.raises(InputError, match="differ from each other"):
        contrast(planted, prompts(5, 0), prompts(5, 0))


def test_the_search_keeps_its_error_rate(monkeypatch):
    import torch

    from evalsure.interpret.sae.features import rank_features

    monkeypatch.setattr("evalsure.interpret.sae.features._PERMUTATIONS", 100)
    generator = torch.Generator().manual_seed(0)
    nulls = (torch.randn(1000, 22, 100, generator=generator) - 0.8).relu()
    alarms = sum(
        rank_features(each, 8, seed).p_values.min() <= 0.05 for seed, each in enumerate(nulls)
    )
    assert 25 <= alarms <= 67  # the top of Binomial(1000, 0.05) at 99%; ties make it cautious


def test_p_values_are_those_of_scipys_rank_test_over_every_split():
    import torch
    from scipy import stats

    from evalsure.interpret.sae.features import rank_features

    peaks = np.maximum(np.random.default_rng(0).normal(size=(8, 5)), 0)
    peaks[:3, 0] += 4

    def test(chosen):
        rest = np.delete(peaks, chosen, 0)
        return stats.mannwhitneyu(peaks[[*chosen]], rest, method="asymptotic", use_continuity=False)

    best = np.array([test(chosen).pvalue.min() for chosen in combinations(range(8), 3)])
    ranking, own = rank_features(torch.tensor(peaks), 3, 0), test((0, 1, 2))
    assert ranking.auroc.tolist() == approx(own.statistic / 15)
    assert ranking.p_values.tolist() == approx([np.mean(best <= p + 1e-12) for p in own.pvalue])


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "soft_capping", "alibi"])
def test_hooks_read_the_stream_and_what_is_added_to_it(architecture):
    import torch

    from evalsure.interpret.sae.effects import Site

    architecture, (tokens,) = hooked_of(architecture).architecture, prompts(1, 0)

    def states(layer, kind):
        sae = exact_sae(f"blocks.{layer}.hook_{kind}")
        return Site(architecture, sae.hook, sae.part(architecture)).states(tokens)

    hidden = architecture.module(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    before, after = hidden[0][0, 1:], hidden[1][0, 1:]
    torch.testing.assert_close(states(0, "resid_pre"), before)
    torch.testing.assert_close(states(0, "resid_post"), after)
    torch.testing.assert_close(states(1, "resid_pre"), after)
    torch.testing.assert_close(before + states(0, "attn_out") + states(0, "mlp_out"), after)


@pytest.mark.parametrize("kind", ["resid_pre", "resid_post", "mlp_out", "attn_out"])
@pytest.mark.parametrize("k", [None, 4])
def test_quality_matches_a_plain_splice(kind, k):
    import torch

    from evalsure.interpret.hooked import changing
    from evalsure.interpret.sae.features import Search, text_features

    hooked, passages = hooked_of("gpt2"), prompts(5, 0)
    sae = exact_sae(f"blocks.1.hook_{kind}", k=k, centred=True)
    quality = text_features(hooked, sae, passages, search=Search(top=0)).quality
    seen = []

    def splice(output):
        mean = output[:, 1:].mean(-1, keepdim=True)
        states = output[:, 1:] - mean
        kept = states * (states.abs() >= states.abs().topk(k or 32).values[..., -1:])
        seen.extend([states.flatten(0, 1), kept.flatten(0, 1)])
        return torch.cat([output[:, :1], kept + mean], dim=1)

    ids = torch.tensor(passages)
    labels = ids.index_fill(1, torch.tensor([1]), -100)
    with torch.no_grad():
        assert quality.loss == approx(
            hooked.architecture.module(ids, labels=labels).loss.item(), rel=1e-4
        )
        with changing(sae.part(hooked.architecture), splice):
            spliced = hooked.architecture.module(ids, labels=labels).loss.item()
    states, kept = seen
    explained = 1 - (states - kept).square().sum() / (states - states.mean(0)).square().sum()
    assert quality.loss_spliced == approx(spliced, rel=1e-4)
    assert quality.variance_explained == approx(explained.item(), abs=1e-4)
    assert (quality.tokens, quality.active_features) == (30, k or 32)


def test_another_models_autoencoder_is_refused(planted):
    hooked = planted[0]
    with pytest.raises(InputError, match="has blocks 0 to 1 of width 32"):
        exact_sae("blocks.2.hook_resid_post").fitted(hooked)
    with pytest.raises(InputError, match="at width 16"):
        replace(exact_sae(), decoder=exact_sae().decoder[:, :16]).fitted(hooked)
    with pytest.raises(InputError, match="not simply added up"):
        exact_sae("blocks.0.hook_mlp_out").fitted(
            hooked_of("alibi", apply_residual_connection_post_layernorm=True)
        )

    def on_hub(name):
        named = hooked_of()
        named.architecture.name = name
        return replace(named, fingerprint=named.fingerprint | {"revision": "abc"})

    with pytest.raises(InputError, match="trained on gpt2-small, not on distilgpt2"):
        exact_sae(model="gpt2-small").fitted(on_hub("distilgpt2"))
    assert exact_sae(model="gpt2-small").fitted(on_hub("openai-community/gpt2"))[1] == []
    (doubt,) = exact_sae(model="gemma-2-2b").fitted(on_hub("google/gemma-2-2b-it"))[1]
    assert doubt.code == "sae_other_model"


def test_the_interval_of_a_divergence_stops_at_zero(planted):
    """Five prompts at so high a level give Student's interval a negative limit."""
    from evalsure.interpret.sae.features import Search

    search = Search(features=(0,), confidence=0.99999)
    (feature,) = contrast(planted, prompts(5, 0, [MARK]), prompts(5, 1), search=search).features
    assert feature.ablation.change.low == feature.ablation.random.low == 0
    assert feature.ablation.excess.low < 0
