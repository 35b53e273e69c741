from functools import cache

import pytest
from hypothesis import given, strategies as st

from evalsure.core.errors import CallFailed
from evalsure.models.local.tokens import Tokenizer
from support.tiny_models import CORPUS, tiny_tokenizer

pytestmark = pytest.mark.local

STYLES = ["bytes", "sentencepiece"]
PIECES = [*CORPUS[0].split(), " the", " is", " foot", "ball", " ", "  ", "\n", "東", "é", "🙂", "7"]


def texts(least, most):
    return st.lists(st.sampled_from(PIECES), min_size=least, max_size=most).map("".join)


@cache
def pair(style="bytes", marks="$A"):
    backend = tiny_tokenizer(style, marks=marks)
    return Tokenizer(backend), backend


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("marks", "count"), [("$A", 0), ("<s> $A", 1), ("<s> $A </s>", 1)])
def test_bos_follows_the_tokenizer_and_is_never_doubled(style, marks, count):
    tokenizer, _ = pair(style, marks)
    assert tokenizer.prompt("Hi").count(0) == count
    assert tokenizer.prompt("<s>Hi").count(0) == 1
    assert 1 not in tokenizer.prompt("Hi")
    for context, expected in [("Hi", count), ("<s>Hi", 1), ("", 1)]:
        before, (ending,) = tokenizer.split(context, [" there"])
        assert (before + ending).count(0) == expected


@pytest.mark.parametrize("style", STYLES)
@given(context=texts(0, 90), continuations=st.lists(texts(1, 4), min_size=1, max_size=3))
def test_a_split_is_the_joint_tokenisation_cut_as_late_as_it_can_be(style, context, continuations):
    tokenizer, backend = pair(style, "<s> $A")
    before, endings = tokenizer.split(context, continuations)
    wholes = [backend.encode(context + text) for text in continuations]
    assert [[*before, *ending] for ending in endings] == wholes
    assert before
    assert all(endings)
    own = backend.encode(context.rstrip())
    assert list(before) == own[: len(before)]
    if len(before) < len(own):
        assert any(ending[0] != own[len(before)] for ending in endings)


def test_a_merged_token_moves_the_cut_for_every_choice():
    tokenizer, backend = pair()
    before, endings = tokenizer.split("I like foot", ["ball", " the"])
    assert backend.decode(before) == "I like"
    assert [backend.decode(ending) for ending in endings] == [" football", " foot the"]


@pytest.mark.parametrize("context", ["", " ", "\n"])
def test_an_empty_context_becomes_the_start_token(context):
    tokenizer, backend = pair()
    assert tokenizer.split(context, ["Hi"]) == ((0,), (tuple(backend.encode(context + "Hi")),))
    assert tokenizer.split("", ["<s>Hi"]) == tokenizer.split("", ["Hi"])
    assert tokenizer.prompt("") == (0,)


@pytest.mark.parametrize("context", ["", "It is", "It is "])
def test_an_empty_continuation_is_not_scored_as_certain(context):
    with pytest.raises(CallFailed) as failure:
        pair()[0].split(context, ["yes", ""])
    assert (failure.value.code, failure.value.transient) == ("empty_continuation", False)


@pytest.mark.parametrize("style", STYLES)
def test_a_long_context_is_tokenised_once(style, monkeypatch):
    backend = tiny_tokenizer(style)
    tokenizer, encode, seen = Tokenizer(backend), backend.encode, []
    monkeypatch.setattr(
        backend, "encode", lambda text, **kw: seen.append(text) or encode(text, **kw)
    )
    context = CORPUS[0] * 50
    tokenizer.split(context, [" A", " B", " C", " D"])
    assert sum(map(len, seen)) < 1.2 * len(context)


def test_a_continuing_reply_keeps_its_leading_space():
    tokenizer, backend = pair("sentencepiece")
    reply = backend.convert_tokens_to_ids(["▁the", "▁end"])
    assert tokenizer.decode(reply, continuing=True) == " the end"
    assert tokenizer.decode(reply, continuing=False) == "the end"


@pytest.mark.parametrize("style", STYLES)
@given(text=texts(1, 30), stop=st.lists(texts(1, 2), min_size=1, max_size=2))
def test_a_stop_is_seen_at_the_token_that_completes_it(style, text, stop):
    tokenizer, backend = pair(style)
    tokens = backend.encode(text)
    for end in range(1, len(tokens) + 1):
        expected = any(string in backend.decode(tokens[:end]) for string in stop)
        assert tokenizer.has_stop(tokens[:end], stop, continuing=False) == expected
        if expected:
            break
