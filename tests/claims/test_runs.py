"""Claims against real runs: what they are runs of, and when the claims were recorded."""

import hashlib
import sqlite3
from contextlib import closing

import pytest

import evalsure
from evalsure import Generate, Item, Reply, Sampling, Task
from evalsure.core.model import model_fingerprint
from evalsure.runs.database import FILE_NAME

WEIGHTS = "0123456789abcdef" * 4
ABOUT = {"source": "run", "system": "app", "task": "echo", "score": "accuracy"}


class App:
    name, concurrency, changes_unseen = "app", 1, False

    def __init__(self, reply="yes", weights=WEIGHTS, builds=("b1",), notes=None):
        self.reply, self.builds, self.notes, self.calls = reply, builds, notes or {}, 0
        self.weights = weights and {"model.safetensors": weights}

    async def open(self):
        return model_fingerprint("test", "app", weights=self.weights, dtype="float32")

    async def supports(self, capability):
        return True

    async def __call__(self, request):
        self.calls += 1
        return Reply(text=self.reply, served_by=self.builds[self.calls % len(self.builds)])

    def observed(self):
        return self.notes

    async def close(self):
        pass


async def warm(item, models, rng):
    return await models["target"](Generate(prompt=item.input, sampling=Sampling(temperature=0.5)))


def run(model=None, limit=20, play=None, out="run", **options):
    items = [Item(id=n, input=f"Say yes ({n})", target="yes") for n in range(100)]
    task = Task(name="echo", items=items, play=play, scorers=["exact", "refusal"])
    return evalsure.run(task, model or App(), out=out, limit=limit, progress=False, **options)


def test_a_matching_run_is_quiet_and_each_mismatch_fires(check):
    recorded = run(play=warm, samples=2).to_dict()["evaluations"][0]
    matching = {
        **ABOUT,
        "acceptable": "20%",
        "settings": {"temperature": 0.5, "samples": 2, "max_tokens": 512, "dtype": "float32"},
        "items": 20,
        "items_hash": recorded["fingerprint"]["task"]["items_hash"],
        "scorer": "exact",
    }
    pins = [
        recorded["model_hash"],
        recorded["model_hash"][:12],
        {"weights": WEIGHTS[:12], "served_by": "b1"},
        {"weights": {"model.safetensors": WEIGHTS}},
    ]
    for pin in pins:
        result = check(**matching, fingerprint=pin)
        assert (result.verdict, result.claims[0].reasons) == ("supported", ())
        assert "weights_not_pinned" not in {each.code for each in result.warnings}
    for change, reason in [
        ({"system": "other"}, 'system "other", but the source holds "app"'),
        ({"task": "other"}, 'task "other", but the source holds "echo"'),
        ({"group": "hard"}, 'group "hard"'),
        ({"settings": {"temperature": 0}}, "temperature 0, but the source has 0.5"),
        ({"settings": {"samples": 1}}, "samples 1, but the source has 2"),
        ({"settings": {"top_k": 40}}, "does not record it"),
        ({"items": 100}, "items 100, but the source has 20"),
        ({"items_hash": "a" * 12}, "items_hash"),
        ({"scorer": "refusal"}, 'but the source has "exact"'),
        ({"fingerprint": "a" * 12}, recorded["model_hash"]),
        ({"fingerprint": {"weights": "f" * 64}}, WEIGHTS),
        ({"fingerprint": {"weights": WEIGHTS[:11]}}, WEIGHTS),
        ({"fingerprint": {"tokenizer": "unknown"}}, "records it as unknown"),
    ]:
        result = check(change, **matching)
        [found] = result.claims[0].reasons
        assert (result.verdict, result.statements) == ("undecided", [])
        assert reason in found


def test_a_run_of_something_else_refutes_nothing(check):
    run(App(reply="no"))
    assert check(**ABOUT, acceptable="20%").verdict == "refuted"
    assert check(**ABOUT, acceptable="20%", fingerprint="a" * 12).verdict == "undecided"


def test_a_pin_needs_one_model_and_says_when_it_misses_the_weights(check):
    run(App(builds=("b1", "b2")))
    pinned = {**ABOUT, "acceptable": "20%", "fingerprint": {"dtype": "float32"}}
    assert "pins one model" in check(**pinned).claims[0].reasons[0]
    run(App(weights=None))
    result = check(**pinned)
    assert (result.verdict, result.warnings[-1].code) == ("supported", "weights_not_pinned")


def test_a_temperature_that_never_reached_the_model_is_not_verified(check):
    def app(messages):
        return "yes"

    greedy = {**ABOUT, "acceptable": "20%", "settings": {"temperature": 0.0}}
    for model, verdict in [
        (App(), "supported"),
        (App(notes={"temperature": "The server refused it."}), "undecided"),
        (app, "undecided"),
    ]:
        run(model, fresh=True)
        assert check(**greedy).verdict == verdict


def test_an_unfinished_run_supports_nothing(check):
    with closing(sqlite3.connect(run().source / FILE_NAME)) as db, db:
        db.execute("UPDATE evaluations SET finished = 0")
    result = check(**ABOUT, acceptable="20%")
    assert [result.verdict, *(each.verdict for each in result.statements)] == ["undecided"] * 2
    assert "unfinished" in result.claims[0].reasons[0]
    assert "upported" not in str(result)


def test_when_the_file_was_recorded(claims):
    def state():
        strict = evalsure.check(path, require_recorded=True)
        assert evalsure.check(path).verdict == "supported"
        return strict.claims[0].recorded, strict.verdict

    path = claims(**ABOUT, acceptable="20%")
    written = path.read_bytes()
    run(claims=path)
    assert state() == ("before", "supported")
    path.write_bytes(written.replace(b"\n", b"\r\n"))
    assert state() == ("before", "supported")
    assert evalsure.check(path).claims_sha256 == hashlib.sha256(written).hexdigest()
    claims(**ABOUT, acceptable="25%")
    assert state() == ("changed", "undecided")
    run(claims=path)
    assert state() == ("after", "undecided")
    run(fresh=True)
    assert state() == ("never", "undecided")
    assert evalsure.check(claims(**ABOUT, acceptable="25%", require_recorded=True)).verdict == (
        "undecided"
    )


def test_a_bad_file_stops_a_run_before_any_call(tmp_path, claims):
    model = App()
    with pytest.raises(evalsure.InputError, match="exactly one threshold"):
        run(model, claims=claims(**ABOUT))
    assert (model.calls, (tmp_path / "run").exists()) == (0, False)


def test_extending_an_undecided_run_brings_in_the_stopping_rule(check):
    # With no failure, 10% takes 29 units at 95%, and 36 at 97.5%.
    two = ({"acceptable": "10%"}, {"acceptable": "0.1%"})
    run(limit=36, out="planned")
    assert check(*two, **ABOUT | {"source": "planned"}).claims[0].verdict == "supported"
    run(limit=30)
    assert check(*two, **ABOUT).claims[0].verdict == "undecided"
    run(limit=36)
    result = check(*two, **ABOUT)
    assert (result.claims[0].verdict, result.statements[0].rule) == ("undecided", "sequential")
    run(limit=100)
    assert check(*two, **ABOUT).claims[0].verdict == "supported"
