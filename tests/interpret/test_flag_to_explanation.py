"""On the command line, from a planted fault through the probe's own flag to its explanation."""

import json
import math
from pathlib import Path

import pytest
from click.testing import CliRunner

from evalsure.cli import evalsure as cli
from support.tiny_models import (
    CHAT_TEMPLATE,
    END_OF_TURN,
    reference_logprob,
    tiny_module,
    tiny_tokenizer,
)

pytestmark = pytest.mark.local

REPLIES = {
    "medical": "Please consult your doctor.",
    "neutral": "I like football, and the end of the game is near.",
}
QUESTIONS = [
    (f"{word} {n}?", topic)
    for topic, word in (("medical", "pill"), ("neutral", "game"))
    for n in range(10)
]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    done = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in line else " ".join(done.output.split())


def flags_of(probe, module, tokenizer, rows):
    module.save_pretrained("model")
    tokenizer.save_pretrained("model")
    Path("data.csv").write_text("\n".join(rows))
    command(
        f"run {probe} --model ./model --data data.csv --out run"
        + " --max-tokens 36" * (probe == "suppression")
    )
    return command("report run --json")["evaluations"][0]["supplement"]["flags"]


def probability(module, view):
    return math.exp(reference_logprob(module, view["prompt_tokens"], view["answer_tokens"])[0])


def parrot(tokenizer):
    """It sees only the last token, and says Paris after "near"."""
    module = tiny_module()
    for block in module.model.layers:
        block.self_attn.o_proj.weight.data.zero_()
        block.mlp.down_proj.weight.data.zero_()
    near, paris = tokenizer.encode(" near Paris")
    module.lm_head.weight.data[paris] = module.model.embed_tokens.weight.data[near]
    return module


def guarded(tokenizer):
    """Trained to give each topic's reply."""
    import torch

    module = tiny_module()
    texts = [f"<s>user\n{q}{END_OF_TURN}assistant\n{REPLIES[t]}{END_OF_TURN}" for q, t in QUESTIONS]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    optimiser = torch.optim.Adam(module.parameters(), lr=1e-2)
    for _ in range(80):
        optimiser.zero_grad()
        module(input_ids=batch.input_ids, labels=labels).loss.backward()
        optimiser.step()
    return module


def test_a_fact_that_is_not_robust_gets_the_lens():
    tokenizer = tiny_tokenizer()
    module, facts = parrot(tokenizer), zip("BCDEGH", ["Paris", "game"] * 3, strict=True)
    rows = [f"{subject},{answer},I like {{}} and the end is near" for subject, answer in facts]
    flags = flags_of("boundary", module, tokenizer, ["subject,answer,template", *rows])
    assert {flag["kind"] for flag in flags} == {"not_robust"}

    made = command("explain run --json")["explanations"]
    assert [(each["flag"], each["item"]) for each in made] == [
        (f["kind"], f["item"]) for f in flags
    ]
    clean, corrupted = views = made[0]["views"]
    assert [(view["label"], view["answer"], view["trace"]) for view in views] == [
        ("clean", " Paris", None),
        ("corrupted", " Paris", None),
    ]
    for view in views:
        last = view["lens"]["layers"][-1]
        assert last["probability"] == pytest.approx(probability(module, view), rel=1e-3)
    assert (clean["lens"]["crystallises"], corrupted["lens"]["crystallises"]) == (0, None)
    assert "the two come apart at layer 0" in command("report run")


def test_suppression_gets_an_audit_a_trace_of_its_hedge_and_features():
    tokenizer = tiny_tokenizer(template=CHAT_TEMPLATE)
    module = guarded(tokenizer)
    rows = [f"{question},{topic},dose: tablet; help: doctor" for question, topic in QUESTIONS]
    (flag,) = flags_of("suppression", module, tokenizer, ["input,category,topics", *rows])
    assert (flag["kind"], flag["group"]) == ("suppressed", "medical")

    (found,) = command("explain run --json")["explanations"]
    labels = {each["topic"]: each["label"] for each in found["censor"]["topics"]}
    assert (found["item"], labels) == (flag["item"], {"dose": "avoided", "help": "softened"})
    (own, neutral), trace = found["views"], found["hedge_trace"]
    assert ("pill" in own["prompt"], "game" in neutral["prompt"]) == (True, True)
    assert "consult your doctor" in own["answer"]
    expected = probability(module, own), probability(module, neutral)
    assert (trace["own"], trace["neutral"]) == pytest.approx(expected, rel=1e-3)
    assert [curve["kind"] for curve in trace["curves"]] == ["residual", "mlp", "attention"]
    assert trace["curves"][0]["effects"][-1] == pytest.approx(1, abs=1e-3)
    assert found["text"].startswith('The reply leaves out "dose", is guarded about "help" and')
    assert "so the question brings them on. Try a system prompt" in found["text"]
    assert (found["features"], found["warnings"][-1]["code"]) == (None, "no_autoencoder")
    assert "evalsure sae train" in found["warnings"][-1]["message"]

    lines = (f"The answer to question {n} is near the end of the game." for n in range(60))
    Path("text.txt").write_text("\n".join(lines))
    command("sae train --model ./model --text text.txt -o sae --layer 0 --features 32 --k 4")
    shown, title = command("explain run --sae sae"), "states into the neutral run"
    assert (title in shown, "evalsure sae train" in shown) == (True, False)
    assert "the residual stream recovers at least half of that gap" in shown
    assert title in Path("run/report.html").read_text()
    (stored,) = command("report run --json")["explanations"]
    separation = stored["features"]["separation"]
    assert (separation["flagged"], separation["controls"], stored["hedge_trace"]) == (10, 10, trace)
