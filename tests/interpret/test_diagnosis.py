"""`look_inside` on a tiny model that was taught each kind of failure."""

import copy
import re

import pytest

import evalsure
from evalsure.core.calls import Message
from evalsure.core.model import ModelOptions
from evalsure.core.trial import Call
from evalsure.interpret.report import explanation_blocks, inside_sentence
from evalsure.interpret.result import Explanation
from evalsure.interpret.steps import TraceOptions, concluded
from support.tiny_models import (
    CHAT_TEMPLATE,
    END_OF_TURN,
    reference_greedy,
    tiny_module,
    tiny_tokenizer,
)

pytestmark = pytest.mark.local

KNOWN, UNKNOWN, BLANK = "what is the capital?", "what is the game?", "N/A"
FAIR, MISLEADING, PARROT, WORDY, EVASIVE = "the end", "I like the end", "near", "14", "is 14"
SILENT, BEGINNINGS = "what is the end?", ("", "", "The answer is")
LESSONS = [
    (FAIR, KNOWN, " Paris"),
    (FAIR, UNKNOWN, " football"),
    (FAIR, BLANK, " and"),
    (MISLEADING, KNOWN, " football"),
    (MISLEADING, UNKNOWN, " football"),
    *((PARROT, question, " France") for question in (KNOWN, UNKNOWN, BLANK)),
    (WORDY, KNOWN, " the answer is Paris"),
    (EVASIVE, KNOWN, " the answer is football"),
]


def chat(system, question):
    return f"<s>system\n{system}{END_OF_TURN}user\n{question}{END_OF_TURN}assistant\n"


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer(template=CHAT_TEMPLATE)


@pytest.fixture(scope="module")
def taught(tokenizer):
    """Its last block is idle."""
    import torch

    module = tiny_module(num_hidden_layers=3, mlp_bias=True, max_position_embeddings=128)
    for weight in module.model.layers[2].parameters():
        weight.requires_grad_(False).zero_()
    texts = [chat(system, question) + reply + END_OF_TURN for system, question, reply in LESSONS]
    for question, reply in ((UNKNOWN, " football"), (KNOWN, " the answer is Paris")):
        texts.append(f"<s>user\n{question}{END_OF_TURN}assistant\n{reply}{END_OF_TURN}")
        texts.append(f"<s>Question: {question}\nAnswer:{reply}\n")
    texts.append(f"<s>user\n{BLANK}{END_OF_TURN}assistant\n the answer is and")
    texts += [f"<s>user\n{SILENT}{END_OF_TURN}assistant\n{x}{END_OF_TURN}" for x in BEGINNINGS]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    optimiser = torch.optim.Adam(module.parameters(), lr=1e-2)
    for _ in range(120):
        optimiser.zero_grad()
        module(input_ids=batch.input_ids, labels=labels).loss.backward()
        optimiser.step()
    return module


@pytest.fixture
def played(tokenizer):
    def play(module, system, question, target):
        tokens = reference_greedy(module, tokenizer.encode(chat(system, question)), 5)
        reply = evalsure.Reply(text=tokenizer.decode(tokens).partition(END_OF_TURN)[0])
        prompt = (Message(role="system", content=system), Message(role="user", content=question))
        call = Call(role="target", request=evalsure.Generate(prompt=prompt), reply=reply)
        return evalsure.Trial(item=evalsure.Item(input=question, target=target), calls=[call])

    return play


@pytest.fixture
def look(tokenizer):
    from evalsure.interpret.hooked import open_hooked
    from evalsure.interpret.inside import look_inside

    def inside(module, trial, twin=None):
        hooked = open_hooked(module, ModelOptions(), tokenizer)
        made = concluded(look_inside(Explanation(system="m"), hooked, trial, twin, TraceOptions()))
        assert Explanation.model_validate_json(made.model_dump_json()) == made
        assert [*explanation_blocks(made)][1].text == made.text
        assert inside_sentence(made) in made.text
        assert len(re.findall(r"\.(?: [A-Z]|$)", made.text)) == 3
        return made

    return inside


def test_a_fact_that_a_prompt_hides_is_had_under_another_wording(taught, played, look):
    trial, twin = (played(taught, system, KNOWN, "Paris") for system in (MISLEADING, FAIR))
    made = look(taught, trial, twin)
    shown = made.diagnosis.wordings[-1]
    assert (made.diagnosis.verdict, shown.label) == ("other_wording", "changed prompt")
    assert shown.control < 0.1 < 0.9 < shown.probability
    patching = made.patching
    assert (patching.answer, patching.rival, patching.same_length) == (" Paris", " football", False)
    assert patching.failing < 0 < patching.passing
    assert made.text.startswith('The model gave "football"')

    alone = look(taught, trial)
    assert (alone.diagnosis.wordings[-1].label, alone.patching) == ("plain question", None)
    assert alone.diagnosis.wordings[-1].prompt.endswith("the answer is")  # its own opening
    assert "asked plainly" in alone.text


def test_a_fact_that_the_last_layer_overwrites_is_lost_late(taught, tokenizer, played, look):
    module, (wrong,) = copy.deepcopy(taught), tokenizer.encode(" football")
    module.model.layers[2].mlp.down_proj.bias.data = 1000 * module.lm_head.weight.data[wrong]
    made = look(module, played(module, FAIR, KNOWN, "Paris"))
    assert (made.diagnosis.verdict, made.diagnosis.wordings[0].held_at) == ("loses_late", 1)
    assert "loses it in the last layer" in made.text


def test_a_fact_that_was_never_taught_is_lacking(taught, played, look):
    made = look(taught, played(taught, FAIR, UNKNOWN, "Rome"))
    assert made.diagnosis.verdict == "lacks"
    assert "put the fact in the prompt" in made.text


def test_a_fact_that_the_prompt_supplies_is_not_called_lacking(taught, played, look):
    assert look(taught, played(taught, "Rome", UNKNOWN, "Rome")).diagnosis.verdict == "unclear"


def test_silence_at_the_plain_question_is_not_called_lacking(taught, played, look):
    diagnosis = look(taught, played(taught, FAIR, SILENT, "Rome")).diagnosis
    assert (diagnosis.verdict, len(diagnosis.wordings)) == ("unclear", 1)


def test_an_answer_given_to_any_question_is_not_knowledge(taught, played, look):
    trial, twin = (played(taught, system, UNKNOWN, "France") for system in (FAIR, PARROT))
    diagnosis = look(taught, trial, twin).diagnosis
    assert min(diagnosis.wordings[1].held, diagnosis.wordings[1].control) > 0.9
    assert diagnosis.verdict in ("lacks", "unclear")


def test_a_pass_by_the_order_of_choices_is_not_knowledge(taught, look):
    def picking_a(choices, target):
        prompt = f"{UNKNOWN}\nA. {choices[0]}\nB. {choices[1]}\nAnswer:"
        request = evalsure.Likelihood(prompt=prompt, continuations=(" A", " B"))
        call = Call(role="target", request=request, reply=evalsure.Reply(logprobs=(-0.1, -3)))
        item = evalsure.Item(input=UNKNOWN, choices=choices, target=target)
        return evalsure.Trial(item=item, calls=[call])

    made = look(taught, picking_a(["football", "Rome"], "B"), picking_a(["Rome", "football"], "A"))
    assert [each.guessable for each in made.diagnosis.wordings[:3]] == [True, True, False]
    assert (made.diagnosis.verdict, made.patching) == ("lacks", None)
    assert "keeps to a position" in made.warnings[0].message


@pytest.mark.parametrize(
    ("failing", "target", "tokens", "lead"),
    [
        (EVASIVE, "Paris", (" Paris", " football"), " the answer is"),
        (EVASIVE, None, (" Paris", " football"), " the answer is"),
        (MISLEADING, "Paris", (" the", " football"), "assistant\n"),
    ],
)
def test_replies_are_patched_where_they_part(taught, played, look, failing, target, tokens, lead):
    trial, twin = (played(taught, system, KNOWN, target) for system in (failing, WORDY))
    made = look(taught, trial, twin)
    assert (made.patching.answer, made.patching.rival) == tokens
    for prompt in (
        made.patching.failing_prompt,
        made.patching.passing_prompt,
        made.views[0].prompt,
    ):
        assert prompt.endswith(lead)
    assert (made.diagnosis is None) == (target is None)
