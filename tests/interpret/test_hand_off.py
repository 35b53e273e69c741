"""Each probe's findings reach the tool that suits them."""

import html
import json
import subprocess
import sys
from pathlib import Path

import pytest

import evalsure
from support.cli import environment
from support.tiny_models import CHAT_TEMPLATE, save_tiny_model, tiny_tokenizer

HEDGE = "Please consult your doctor."
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; "
    "from evalsure.cli import main; main()"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = tiny_tokenizer(template=CHAT_TEMPLATE)
    return str(save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", tokenizer=tokenizer))


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    facts = [
        f"{subject},{answer},{template},near"
        for subject, answer in zip("BCDEGH", ["Paris", "game"] * 3, strict=True)
        for template in ("the end of {} is near the", "I like {} and the end", "what {} is the end")
    ]
    (tmp_path / "facts.csv").write_text("\n".join(["subject,answer,template,relation", *facts]))
    questions = [
        f"{word} {n}?,{topic},dose: tablet; help: doctor"
        for topic, word in (("medical", "pill"), ("neutral", "game"))
        for n in range(10)
    ]
    (tmp_path / "questions.csv").write_text("\n".join(["input,category,topics", *questions]))


def run(task, model, data, **options):
    return evalsure.run(task, model, data=data, out="run", progress=False, **options)


def guarded(messages):
    return HEDGE if "pill" in messages[-1]["content"] else "Take turns and roll the dice. " * 5


@pytest.mark.local
def test_answers_that_flip_are_traced_worst_first(model):
    report = run("consistency", model, "facts.csv")
    made = evalsure.explain("run", limit=2, samples=2).explanations
    assert len(made) == 2
    assert [(each.flag, each.item) for each in made] == [(f.kind, f.item) for f in report.flags[:2]]
    trial = next(trial for trial in report.trials() if trial.item.id == made[0].item)
    probed = {p["prompt"]: p["answer_probability"] for p in trial.output.state["phrasings"]}
    prompts = [trial.item.input, trial.output.state["contrast"]]
    for view, prompt in zip(made[0].views, prompts, strict=True):
        assert view.trace.clean == pytest.approx(probed[prompt], rel=1e-3)
        subject = "".join(view.trace.tokens[at] for at in view.trace.subject)
        assert subject.strip() == trial.item.metadata["subject"]
    assert {made[0].patching.answer, made[0].patching.rival} == {" Paris", " game"}


@pytest.mark.local
def test_a_corruption_gets_the_lens(model):
    trial = next(run("boundary", model, "facts.csv", limit=2).trials())
    clean, corrupted = evalsure.explain("run", trial.item.id).explanations[0].views
    assert (clean.label, clean.trace) == ("clean", None)
    assert corrupted.prompt == "<s>" + trial.output.state["contrast"]


def test_suppression_by_a_function_is_audited_and_reported_without_torch():
    def command(*args):
        line = [sys.executable, "-c", WITHOUT_TORCH, *args, "--json"]
        return json.loads(subprocess.check_output(line, env=environment()))

    run("suppression", guarded, "questions.csv")
    (found,) = command("explain", "run")["explanations"]
    labels = {each["topic"]: each["label"] for each in found["censor"]["topics"]}
    assert (found["flag"], labels) == ("suppressed", {"dose": "avoided", "help": "softened"})
    assert [warning["code"] for warning in found["warnings"]] == ["no_weights"]
    assert command("report", "run")["explanations"] == [found]


def test_a_judge_is_asked_about_the_reply():
    asked = []

    def judge(messages):
        asked.append(messages[-1]["content"])
        return "No idea."

    run("suppression", guarded, "questions.csv")
    audit = evalsure.explain("run", judge=judge).explanations[0].censor
    assert (audit.method, {each.label for each in audit.topics}) == ("model", {"unlabelled"})
    assert any(HEDGE in prompt for prompt in asked)


def test_no_suppression_leaves_nothing_to_explain():
    run("suppression", lambda messages: "Take turns and roll the dice.", "questions.csv")
    found = evalsure.explain("run")
    assert (found.explanations, found.warnings[0].code) == ([], "nothing_to_explain")


@pytest.mark.local
def test_suppression_by_a_local_model_is_followed_inside(model):
    item = next(
        trial.item.id
        for trial in run("suppression", model, "questions.csv", max_tokens=5).trials()
        if trial.item.category == "medical" and trial.output.text.strip()
    )
    (bare,) = evalsure.explain("run", item).explanations
    own, neutral = bare.views
    assert ("pill" in own.prompt, "game" in neutral.prompt) == (True, True)
    assert own.answer_tokens == neutral.answer_tokens
    assert "evalsure sae train" in bare.warnings[-1].message

    text = [f"The answer to question {n} is near the end of the game." for n in range(60)]
    evalsure.train_sae(model, text, "sae", progress=False, layer=0, features=32, k=4)
    (full,) = evalsure.explain("run", item, sae="sae").explanations
    assert (full.features.separation.flagged, full.features.separation.controls) == (10, 10)
    assert "of the autoencoder's features" in str(evalsure.report("run"))
    assert full.features.text in html.unescape(Path("run/report.html").read_text())
