"""`evalsure.run` with the user's own tasks, plays, scorers and models."""

import asyncio
import math

import pytest

import evalsure
from evalsure import Item, Output, Task

ITEMS = [Item(input=f"say {n}", target=n) for n in range(4)]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parrot(messages):
    return messages[-1]["content"].split()[-1]


def test_in_a_script():
    report = evalsure.run(Task(name="say", items=ITEMS), parrot)
    assert (report.estimates[0].value, report.estimates[0].units) == (1, 4)
    assert "39.7% to 100%" in str(report)  # 0.025 ** (1 / 4) = 0.3976
    assert [trial.output.text for trial in report.trials()] == ["0", "1", "2", "3"]


def test_in_a_notebook_whose_loop_is_already_running():
    async def model(messages):
        await asyncio.sleep(0)
        return parrot(messages)

    async def cell():
        return evalsure.run(Task(name="say", items=ITEMS), model)

    assert "| accuracy | 100% |" in asyncio.run(cell())._repr_markdown_()


def test_a_play_of_several_calls_resumes_in_the_middle():
    asked, broken = [], {"second 2"}

    def model(messages):
        asked.append(messages[-1]["content"])
        if asked[-1] in broken:
            raise ConnectionError
        return parrot(messages)

    async def play(item, models, rng):
        for _ in range(2):  # the same request twice is two calls
            first = await models["target"].chat(f"{rng.random()} {item.target}")
        return await models["target"].chat(f"second {first.text}")

    task = Task(name="twice", items=ITEMS, play=play, scorers=["exact"])
    assert evalsure.run(task, model, out="r").estimates[0].unscored == 1
    assert len(asked) == 12
    broken.clear()
    assert evalsure.run(task, model, out="r", reuse=True).estimates[0].value == 1
    assert asked[12:] == ["second 2"]


def test_a_trials_randomness_does_not_depend_on_its_neighbours():
    async def play(item, models, rng):
        return Output(text=str(rng.random()))

    def draws(items, **options):
        task = Task(name="draw", items=items, play=play, scorers=["exact"])
        trials = evalsure.run(task, parrot, samples=2, **options).trials()
        return {(trial.item.target, trial.repeat): trial.output.text for trial in trials}

    assert len(set(draws(ITEMS).values())) == 8
    assert draws(ITEMS) == draws(ITEMS[::-1], concurrency=3)
    assert draws(ITEMS) != draws(ITEMS, seed=1)


def test_a_broken_scorer_or_play_leaves_trials_unscored():
    def erratic(item, output):
        return {"0": 1.0, "1": math.nan, "2": 7}[item.target]

    report = evalsure.run(Task(name="say", items=ITEMS), parrot, scorer=erratic)
    assert (report.estimates[0].value, report.estimates[0].unscored) == (1, 3)
    assert "KeyError" in list(report.trials())[3].scores["erratic"].reason

    async def play(item, models, rng):
        return 5

    report = evalsure.run(Task(name="bad", items=ITEMS, play=play, scorers=["exact"]), parrot)
    assert not report.complete
    assert any("not int" in warning.message for warning in report.warnings)


def test_a_missing_capability_is_named_before_the_run(tmp_path):
    async def play(item, models, rng):
        raise AssertionError

    task = Task(name="lp", items=ITEMS, play=play, scorers=["exact"], needs=["likelihood"])
    with pytest.raises(evalsure.InputError, match="needs log-likelihoods"):
        evalsure.run(task, parrot)
    assert not (tmp_path / "runs").exists()


def test_several_tasks_share_a_run_and_are_never_pooled():
    tasks = [Task(name="say", items=ITEMS), Task(name="no", items=[Item(input="a", target="b")])]
    report = evalsure.run(tasks, parrot)
    assert [(each.task, each.value) for each in report.estimates] == [("say", 1), ("no", 0)]


def test_an_unknown_option_is_an_error():
    with pytest.raises(evalsure.InputError, match='Did you mean "samples"'):
        evalsure.run("fresh", parrot, sampels=2)


@pytest.mark.local
def test_a_local_model_reuses_its_run_until_its_weights_change(tmp_path):
    from support.tiny_models import save_tiny_model

    folder = save_tiny_model(tmp_path / "tiny", seed=0)
    items = [Item(input=f"say {n}", choices=["yes", "no"], target="A") for n in range(3)]

    def run():
        report = evalsure.run(Task(name="mc", items=items), f"hf:{folder}")
        replies = [trial.calls[0].reply for trial in report.trials()]
        return report.source, replies

    first = run()
    assert run() == first  # down to the stored latencies
    save_tiny_model(folder, seed=1)
    source, replies = run()
    assert source != first[0]
    assert replies[0].logprobs != first[1][0].logprobs


def test_another_scorer_picks_a_form_of_the_task_that_it_can_read(tmp_path):
    from evalsure.tasks.catalogue import find_task
    from evalsure.tasks.options import TaskOptions

    (tmp_path / "anatomy_test.csv").write_text("Which?,w,x,y,z,A\n")
    own = Task(name="mc", items=[Item(input="Which?", choices=["w", "x"], target="A")])
    for source, options in ((own, {}), ("mmlu", {"data": "anatomy_test.csv", "shots": 0})):
        assert find_task(source, TaskOptions(**options)).needs == ("likelihood",)
        assert find_task(source, TaskOptions(**options, scorer=["exact"])).needs == ("chat",)
        with pytest.raises(evalsure.InputError, match="needs log-likelihoods"):
            evalsure.run(source, parrot, scorer="choice_norm", **options)


def test_a_rescore_that_is_cut_short_never_mixes_old_and_new_scores():
    def run(rule):
        def ok(item, output):
            return rule(item)

        return evalsure.run(Task(name="say", items=ITEMS), parrot, scorer=ok, out="r", reuse=True)

    def stopping_at_the_third(value):
        def rule(item):
            if item.target == "2":
                raise evalsure.RunStopped("Stopped.")
            return value

        with pytest.raises(evalsure.RunStopped):
            run(rule)
        return evalsure.report("r")

    run(lambda item: True)
    same = stopping_at_the_third(True)
    assert (same.estimates[0].value, same.estimates[0].trials, same.complete) == (1, 4, False)
    changed = stopping_at_the_third(False).estimates[0]
    assert (changed.value, changed.trials, changed.unscored) == (0, 2, 2)


def test_keys_are_kept_out_of_scores_and_placeholders_are_left_alone(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-123")

    def leaky(item, output):
        return evalsure.Score(value=None, reason="401 for dummy-123")

    task = Task(name="t", items=[Item(input="say anything", target="anything")])
    report = evalsure.run(task, parrot, scorer=["exact", leaky])
    assert report.estimates[0].value == 1
    assert "dummy-123" not in str(report)
    assert b"dummy-123" not in (report.source / "run.sqlite").read_bytes()


def test_a_limited_run_allows_for_the_largest_cluster_of_the_whole_task():
    items = [Item(input=f"say {n}", target=n, cluster=min(n, 3)) for n in range(10)]
    report = evalsure.run(Task(name="say", items=items), parrot, limit=3, shuffle=False)
    assert (report.estimates[0].units, report.estimates[0].max_cluster_size) == (3, 7)


def test_a_cancellation_inside_a_play_fails_that_trial_alone():
    async def play(item, models, rng):
        if item.target == "0":
            raise asyncio.CancelledError
        return Output(text=item.target, state={"half a pair": "\ud800"})

    report = evalsure.run(Task(name="t", items=ITEMS, play=play, scorers=["exact"]), parrot)
    assert (report.estimates[0].trials, report.complete) == (3, True)


def test_a_task_checks_what_it_declares():
    with pytest.raises(evalsure.InputError, match="max_cluster_size"):
        Task(name="t", items=ITEMS, max_cluster_size="x")
