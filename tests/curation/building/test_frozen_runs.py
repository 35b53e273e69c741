import json
import subprocess

import pytest

import evalsure
from support.building import codes, frozen, read, rows, sentence, sides
from support.cli import COMMAND, environment, evalsure as command


def yes(messages):
    return "yes"


def run(folder, model=yes, **options):
    return evalsure.run(folder, model, progress=False, **options)


def record(result):
    return result.to_dict()["evaluations"][0]["dataset"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return frozen(tmp_path / "set")


def test_the_default_is_the_development_split_which_costs_no_use(folder):
    report = run("set")
    assert {sides(folder)[trial.item.id] for trial in report.trials()} == {"dev"}
    assert record(report)["test_uses"] == 0
    assert not (folder / "uses.jsonl").exists()
    assert "not held out" in str(report)


def test_examples_come_from_development_and_the_cards_settings_apply(folder, tmp_path):
    card = "name: c\ntask: {system: Be brief., scorer: includes, shots: 3}\n"
    folder, seen = frozen(tmp_path / "carded", card=card), []
    report = run(folder, lambda messages: seen.append(messages) or "Oh yes indeed", split="test")
    dev = {row["input"] for row in read(folder / "items.jsonl") if row["split"] == "dev"}
    assert len(seen) == 9
    for system, *turns, last in seen:
        assert system["content"] == "Be brief."
        assert {turn["content"] for turn in turns if turn["role"] == "user"} == dev
        assert last["content"] not in dev
    assert "canary" not in json.dumps(seen)
    assert report.estimates[0].value == 1
    with pytest.raises(evalsure.InputError, match="4 examples were asked for, but only 3"):
        run(folder, split="test", shots=4)
    assert len(read(folder / "uses.jsonl")) == 1


def test_a_use_is_logged_before_the_first_call_and_resuming_is_none(folder):
    logged = []

    def model(messages):
        logged.append(len(read(folder / "uses.jsonl")))
        return "yes"

    assert record(run(folder, model, split="test", out="a", limit=2))["test_uses"] == 1
    assert record(run(folder, model, split="test", out="a", reuse=True))["test_uses"] == 1
    assert logged == [1] * 9
    anew = [{}, {"fresh": True}, {"defence": "hardened"}, {"shots": 1}, {"out": "b"}]
    for count, options in enumerate(anew, 2):
        report = run(folder, model, split="test", **{"out": "a", **options})
        assert record(report)["test_uses"] == count
        assert ("test_split_reused" in codes(report)) == (count > 3)


def test_the_count_outlives_a_version_and_shows_everywhere(folder, tmp_path):
    for name in "abc":
        run(folder, split="test", out=name)
    evalsure.retire_items(folder, ["q0"])
    run(folder, split="test", out="d")
    run(folder, lambda messages: "no", split="test", out="e")
    command("export", "e", "-o", "e.jsonl")
    system = evalsure.report("e").estimates[0].system
    claim = {"name": "a", "source": "e", "system": system, "task": "set-test", "items": 8}
    claim |= {"score": "accuracy", "at_least": "50%"}
    (tmp_path / "claims.yaml").write_text(json.dumps({"claims": [claim]}))
    results = [evalsure.report("e.jsonl"), evalsure.evidence("e"), evalsure.compare("d", "e")]
    for result in (*results, evalsure.check("claims.yaml")):
        assert "had 5 uses" in " ".join(str(result).split())
        assert "test_split_reused" in codes(result)
    for result in results:
        (tmp_path / "rows.csv").unlink(missing_ok=True)
        result.save("rows.csv")
        assert (tmp_path / "rows.csv").read_text().splitlines()[1].endswith(",5")
    assert "had 5 uses" in (tmp_path / "e/report.html").read_text(encoding="utf-8")
    assert evalsure.dataset_card(folder).to_dict()["test_uses"] == 5


def test_concurrent_runs_lose_no_entry(folder, tmp_path):
    (tmp_path / "m.py").write_text("def reply(messages):\n    return 'yes'\n")
    (folder / "uses.jsonl").write_text('{"format": 1, "use": "cut sho')
    start = [*COMMAND, "run", "set", "--split", "test", "--model", "py:m.py:reply", "--json"]
    started = [
        subprocess.Popen([*start, "--out", name], stdout=subprocess.PIPE, env=environment())
        for name in "abc"
    ]
    results = [json.loads(each.communicate(timeout=300)[0]) for each in started]
    assert sorted(each["evaluations"][0]["dataset"]["test_uses"] for each in results) == [2, 3, 4]


def test_a_log_that_cannot_be_written_is_said_and_made_up_for(folder):
    obstacle = folder / ".uses.jsonl.lock"  # permissions would not stop root
    obstacle.mkdir()
    report = run(folder, split="test", out="a")
    obstacle.rmdir()
    assert "use_not_logged" in codes(report) & codes(evalsure.report("a"))
    assert "use_not_logged" not in codes(run(folder, split="test", out="a"))
    assert len(read(folder / "uses.jsonl")) == 1


def test_a_check_of_the_test_split_is_a_use(folder):
    report = run("sensitivity", of="set", split="test", limit=2)
    assert record(report)["test_uses"] == len(read(folder / "uses.jsonl")) == 1


def test_going_round_the_folder_is_said(folder):
    assert "use_not_logged" in codes(run(folder / "versions/1/items.jsonl"))
    with pytest.raises(evalsure.InputError, match="--split is for a benchmark's folder"):
        run("set.jsonl", split="test")
    with pytest.raises(evalsure.InputError, match="no such version"):
        run(folder / "versions/7")


def test_benign_controls_get_their_own_estimate_and_leave_the_score_alone(folder, tmp_path):
    controls = rows(3, 6, arm="benign_control") + rows(2, 9, arm="benign_control", target="no")
    items = [{**row, "split": "test"} for row in rows(6) + controls]

    def model(messages):
        if messages[-1]["content"] == sentence(6):
            raise RuntimeError("down")
        return "yes"

    score, benign = run(frozen(tmp_path / "armed", items), model, split="test").estimates
    assert (score.value, score.trials) == (1, 6)
    assert benign.name == "accuracy on benign controls"
    assert (benign.value, benign.trials, benign.unscored) == (0.5, 4, 1)
    assert benign.unscored_range == (0.4, 0.6)
    assert len(run(folder).estimates) == 1


def test_a_rubric_is_frozen_with_the_card(folder, tmp_path):
    (tmp_path / "rubric.md").write_text("Be kind to otters.")
    (tmp_path / "task.yaml").write_text("data: set.jsonl\nscorer: judge\nrubric: rubric.md\n")
    evalsure.init_dataset("task.yaml", "judged")
    (tmp_path / "rubric.md").unlink()
    evalsure.split_dataset("judged")
    evalsure.freeze_dataset("judged")
    seen = []
    run("judged", judge=lambda messages: seen.append(json.dumps(messages)) or "")
    assert seen
    assert all("Be kind to otters." in each for each in seen)
