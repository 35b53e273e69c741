"""The default was once `exact` or `number`. Its change is no tampering, but a user's is."""

import pytest

import evalsure
from evalsure.runs.folder import Past


def chatty(messages):
    return "It is Ghent."


@pytest.mark.parametrize(
    ("before_upgrade", "scorer", "blocked"),
    [(True, (), False), (True, "includes", True), (False, (), True)],
)
def test_a_failed_run_is_resumed(tmp_path, monkeypatch, before_upgrade, scorer, blocked):
    table = tmp_path / "cities.csv"
    table.write_text("question,answer\n" + "".join(f"Where is {n}?,Ghent\n" for n in range(30)))
    options = {"out": tmp_path / "run", "acceptable": "50%", "progress": False}
    evalsure.run(table, chatty, scorer="exact", **options)
    if before_upgrade:
        monkeypatch.setattr(Past, "memo", None)  # the first release kept none
    for _ in range(2):
        report = evalsure.run(table, chatty, scorer=scorer, reuse=True, **options)
        assert ("test_changed" in report.statements[0].blocked_by) == blocked
        monkeypatch.undo()
