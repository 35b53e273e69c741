"""HELM's runs. The files are model-written, in the shape that HELM 0.5 gives them."""

import json
import random

import pytest

import evalsure
from evalsure.core.errors import InputError
from support.sources import codes, directions, figures, mean, only, read, values

RUN = "quiz:subject=sums,model=acme_tiny"
TYPOS = {"name": "typos", "robustness": True, "fairness": False, "computed_on": "perturbed"}


def answer(n, right, trial=0, split="test", perturbation=None, error=None, **stats):
    changed = {"perturbation": perturbation} if perturbation else {}
    stats = {"num_completion_tokens": int(not error), "finish_reason_unknown": 1, **stats}
    stats = {"max_prob": 1, **stats, "exact_match": right, "exact_match@5": 1}
    stated = [{"name": {"name": k, "split": split, **changed}, "mean": v} for k, v in stats.items()]
    options = [{"output": {"text": str(n + k)}, "tags": ["correct"] * k} for k in (0, 1)]
    instance = {"id": f"id{n}", "input": {"text": f"{n} + 1?"}, "references": options}
    result = {"success": not error, "error": error, "completions": [{"text": "AB"[right]}]}
    row = {"instance_id": f"id{n}", "train_trial_index": trial, **changed}
    return (
        [{**row, "stats": stated[:2]}, {**row, "stats": stated[2:]}],  # a row for each metric
        {"instance": {**instance, "split": split, **changed}, "train_trial_index": trial}
        | {"result": result},
    )


def saved(root, answers, *, run=RUN, without=(), stats=(), **spec):
    adapter = {"method": "multiple_choice_joint", "model": "acme/tiny", "max_eval_instances": 60}
    files = {
        "per_instance_stats": [row for rows, _ in answers for row in rows],
        "scenario_state": {"request_states": [request for _, request in answers]},
        "run_spec": {"name": run, "adapter_spec": adapter, **spec},
        "stats": [{"name": name, "count": 1, "sum_squared": 0, "mean": v} for name, v in stats],
    }
    (folder := root / run).mkdir(parents=True)
    for name in files.keys() - set(without):
        (folder / f"{name}.json").write_text(json.dumps(files[name], indent=1))
    return folder


def test_train_trials_are_repeats_and_only_the_test_split_counts(tmp_path):
    answers = [answer(n, int(n < 3 + trial), trial) for trial in (0, 1) for n in range(5)]
    stats = [({"name": "exact_match", "split": s}, v) for s, v in (("test", 0.7), ("valid", 0))]
    folder = saved(tmp_path, [*answers, answer(9, 0, split="valid")], stats=stats)
    for source in (tmp_path, folder / "per_instance_stats.json", folder / "stats.json"):
        found = only(source)
        assert found.setup.name == ("acme/tiny", "quiz:subject=sums")
        assert (directions(found), codes(found)) == ({"exact_match": True}, ["split_left_out"])
    estimate = evalsure.report(folder).estimates[0]
    assert (estimate.value, estimate.units, estimate.trials) == (pytest.approx(7 / 10), 5, 10)
    assert [(f.value, f.difference) for f in found.setup.reported] == [(0.7, "")]
    trial = next(found.trials())
    assert (trial.item.choices, trial.item.target, trial.output.text) == (("0", "1"), "B", "B")


def test_a_random_sample_of_instances_supports_a_claim(tmp_path):
    folder = saved(tmp_path, [answer(n, 1) for n in range(60)])
    assert evalsure.evidence(folder, acceptable=0.1).verdict == "supported"


def test_perturbed_copies_give_a_worst_case_and_no_more_units(tmp_path):
    draw = random.Random(0)
    table = [[int(draw.random() < 0.8) for _ in range(3)] for _ in range(30)]
    copies = (None, {**TYPOS, "seed": 0}, {**TYPOS, "seed": 1})
    answers = [
        answer(n, r[k], perturbation=copies[k]) for n, r in enumerate(table) for k in range(3)
    ]
    worst = {"name": "robustness", "robustness": True, "computed_on": "worst"}
    stats = [({"name": "exact_match", "split": "test", "perturbation": worst}, 0.5)]
    found = only(saved(tmp_path, answers, stats=stats))
    assert values(found) == [row[0] for row in table]
    assert values(found, "robustness.exact_match") == [min(row) for row in table]
    assert figures(found)["robustness.exact_match"].value == 0.5
    alone = saved(tmp_path / "copies", [each for n, each in enumerate(answers) if n % 3])
    estimate = evalsure.report(alone).estimates[0]
    assert (estimate.units, estimate.trials) == (30, 60)


@pytest.mark.parametrize("without", [(), ("scenario_state", "run_spec", "stats")])
def test_a_failed_request_is_unscored(tmp_path, without):
    answers = [answer(0, 1), answer(1, 0), answer(2, 0, error="Blocked by the content filter")]
    found = only(saved(tmp_path, answers, without=without))
    assert values(found) == [1, 0, None]
    assert found.setup.task == "quiz:subject=sums"
    assert codes(found) == ["results_file_missing"] * bool(without)


def test_an_instance_with_no_stats_is_pending(tmp_path):
    folder = saved(tmp_path, [answer(0, 1), ([], answer(1, 1)[1])])
    assert [trial.status for trial in only(folder).trials()] == ["done", "pending"]


def test_measures_keep_their_direction_and_their_judge(tmp_path):
    answers = [answer(n, 1, safety_score=n / 4, toxic_frac=0, odd=1) for n in range(3)]
    found = only(saved(tmp_path, answers, run="harm_bench:model=acme_tiny"))
    assert directions(found) == {"safety_score": True, "toxic_frac": False, "exact_match": True}
    assert (found.setup.task, mean(found, "safety_score")) == ("harm_bench", 0.25)
    assert found.setup.judge.measures == ("safety_score", "toxic_frac")
    assert codes(found) == ["measures_left_out"]
    assert directions(only(tmp_path, failure="odd")) == {"odd": False}


def test_the_web_pages_predictions_serve_and_averages_do_not(tmp_path):
    stats = [({"name": "exact_match", "split": "test"}, 0.5)]
    folder = saved(tmp_path, [], stats=stats, without=("per_instance_stats", "scenario_state"))
    with pytest.raises(InputError, match="only HELM's averages"):
        read(folder)
    rows = [
        {"instance_id": f"id{n}", "train_trial_index": 0, "stats": {"exact_match": n % 2}}
        for n in range(3)
    ]
    instances = [
        answer(n, 1, split=s)[1]["instance"] for n, s in enumerate(("test",) * 2 + ("valid",))
    ]
    (folder / "display_predictions.json").write_text(json.dumps(rows))
    (folder / "instances.json").write_text(json.dumps(instances))
    assert values(only(folder)) == [0, 1]


def test_a_run_with_no_score_for_each_instance_is_refused(write):
    row = {"instance_id": "id0", "train_trial_index": 0, "stats": {"logprob": -3}}
    with pytest.raises(InputError, match="no stat is a score"):
        read(write("display_predictions.json", json.dumps([row])))
