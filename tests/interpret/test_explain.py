"""`explain` on prompts and on runs, with tiny models."""

import json
import math
import shutil

import pytest
from click.testing import CliRunner

import evalsure
from evalsure.cli import evalsure as cli
from evalsure.runs.writer import write_run
from support.tiny_models import CHAT_TEMPLATE, reference_logprob, save_tiny_model, tiny_tokenizer

pytestmark = pytest.mark.local

FRANCE = ["--prompt", "The capital of France is", "--answer"]
CHOICES = ["Paris", "football", "the end"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = tiny_tokenizer(template=CHAT_TEMPLATE)
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", tokenizer=tokenizer)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*args, code=0):
    done = CliRunner().invoke(cli, [*map(str, args)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout) if "--json" in args else done.output


def codes(result):
    return [warning.code for warning in result.warnings]


def quiz(model, out="run", **options):
    """One question under each target, so exactly two items fail."""
    items = [
        evalsure.Item(id=letter, input="The capital of France is", choices=CHOICES, target=letter)
        for letter in "ABC"
    ]
    task = evalsure.Task(name="quiz", items=items)
    return evalsure.run(task, str(model), out=out, progress=False, **options)


def test_a_prompt_gets_one_bos_and_its_answer_a_space(model):
    from transformers import AutoModelForCausalLM

    found = command("explain", "--model", model, *FRANCE, "Paris", "--json")
    encode = tiny_tokenizer().encode
    prompt, answer = [0, *encode(FRANCE[1])], encode(" Paris")
    expected, _ = reference_logprob(AutoModelForCausalLM.from_pretrained(model), prompt, answer)
    assert [layer["layer"] for layer in found["lens"]] == [0, 1]
    assert found["lens"][-1]["probability"] == pytest.approx(math.exp(expected), rel=1e-4)
    assert [warning["code"] for warning in found["warnings"]] == ["space_added"]

    bare = command(
        "explain", "--model", model, *FRANCE, "Paris", "--no-bos", "--verbatim", "--json"
    )
    (view,) = bare["explanations"][0]["views"]
    assert (view["prompt"], view["answer"], view["trace"]) == (FRANCE[1], "Paris", None)
    assert bare["warnings"] == []


def test_two_phrasings_are_traced_and_drawn(model, tmp_path, monkeypatch):
    monkeypatch.setattr("evalsure.interpret.trace._LEAST_HARM", -1e9)
    other = ["--subject", "France", "--against", "<b>France is", "-o", "page.html"]
    shown = command("explain", "--model", model, *FRANCE, " Paris", *other)
    assert shown.count("Restoring the MLP") == 2
    assert "The two " in shown.split("Logit lens")[1]
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<polyline"), page.count('class="heatmap"')) == (2, 6)
    assert "<b>France" not in page


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Name a run"),
        (["--model", "openai:x", *FRANCE, "Paris"], "needs its weights"),
        (["--model", "absent", *FRANCE, "Paris", "--subject", "Spain"], "Copy it exactly"),
        (["--model", "absent", *FRANCE, ""], '"answer"'),
        (["--model", "absent", *FRANCE, "Paris", "--limit", "2"], "--limit does not apply"),
        (["absent", "--prompt", "a"], "--prompt does not apply"),
        (["absent"], "is not a run"),
    ],
)
def test_bad_input_is_refused(args, message):
    assert message in command("explain", *args, code=2)


def test_a_runs_failures_are_explained_from_its_own_tokens(model, tmp_path):
    trials = {trial.item.id: trial for trial in quiz(model).trials()}
    made = evalsure.explain("run").explanations
    failed = {name for name, trial in trials.items() if not trial.scores["accuracy"].value}
    assert {each.item for each in made} == failed
    assert len(failed) == 2
    for each in made:
        logprobs = trials[each.item].output.logprobs
        found = [view.lens.layers[-1].logprob for view in each.views]
        assert found == pytest.approx([logprobs["ABC".index(each.item)], max(logprobs)], abs=1e-3)
        assert each.text.startswith("The model gave ")
    assert evalsure.report("run").explanations == made
    assert made[0].text in command("report", "run")
    assert "Logit lens" in (tmp_path / "run/report.html").read_text()
    (passed,) = evalsure.explain("run", (set(trials) - failed).pop()).explanations
    assert passed.text.startswith("This item passed")


def test_explanations_are_replaced_kept_and_dropped(model, tmp_path):
    quiz(model)
    evalsure.explain("run", "A")
    (traced,) = evalsure.explain("run", "A", subject="France").explanations
    assert traced.views[0].trace
    assert quiz(model).explanations == [traced]
    assert quiz(model, dtype="bfloat16").explanations == []
    assert "Logit lens" not in (tmp_path / "run/report.html").read_text()
    assert evalsure.report("run/earlier/1").explanations == [traced]


def test_a_run_needs_its_own_model_and_its_lock(model, tmp_path):
    quiz(shutil.copytree(model, tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    assert "give --model" in command("explain", "run", "A", code=2)
    other = save_tiny_model(tmp_path / "other", seed=1)
    assert "weights" in command("explain", "run", "A", "--model", other, code=2)
    assert 'no item "Z"' in command("explain", "run", "Z", "--model", model, code=2)
    with write_run(tmp_path / "run"):
        assert "being written" in command("explain", "run", "A", "--model", model, code=2)
    assert command("explain", "run", "A", "--model", model, "--json")["lens"]


def test_a_generated_reply_is_set_against_the_target(model):
    item = evalsure.Item(id="q", input="what is the answer?", target="Paris")
    task = evalsure.Task(name="ask", items=[item], scorers=["includes"])
    (trial,) = evalsure.run(task, str(model), out="run", max_tokens=4, progress=False).trials()
    right, given = evalsure.explain("run", "q").explanations[0].views
    sent = trial.calls[0].reply.usage.input_tokens
    assert right.prompt.startswith("<s>user\nwhat is the answer?")
    assert (len(right.prompt_tokens), right.answer.strip()) == (sent, "Paris")
    assert trial.output.text.strip().startswith(given.answer.strip()[:2])


def test_an_answer_is_read_after_the_reasoning_before_it(model):
    from evalsure.core.model import ModelOptions
    from evalsure.core.trial import Call
    from evalsure.interpret.cases import trial_cases
    from evalsure.interpret.hooked import open_hooked

    reply = evalsure.Reply(text=" 7 and 7, so the answer is 14.")
    trial = evalsure.Trial(
        item=evalsure.Item(input="Answer:", target=15),
        calls=[Call(role="target", request=evalsure.Generate(prompt="Answer:"), reply=reply)],
        scores={"accuracy": evalsure.Score(value=0, answer="14")},
    )
    decode = tiny_tokenizer().decode
    cases = trial_cases(open_hooked(model, ModelOptions()), trial)
    stem = "Answer: 7 and 7, so the answer is"
    assert [(decode(case.prompt), decode(case.answer)) for case in cases] == [
        (stem, " 15"),
        (stem, " 14"),
    ]


def test_a_run_of_objects_needs_them_again_and_a_clean_one_has_nothing_to_explain():
    task = evalsure.Task(name="ask", items=[evalsure.Item(input="?", target="yes")])
    evalsure.run(task, lambda messages: "yes", out="clean", progress=False)
    assert codes(evalsure.explain("clean")) == ["nothing_to_explain"]
    evalsure.run(task, lambda messages: "no", out="failed", progress=False)
    assert "could not store its task, model" in command("explain", "failed", code=2)
