"""What the terminal's one screen must not leave out."""

import signal
from dataclasses import replace

import pytest
from click.testing import CliRunner

from evalsure.auditing.task import SPECS
from evalsure.cli import evalsure as program


@pytest.fixture
def screen(tmp_path, monkeypatch):
    specs = [replace(spec, items=(9 if spec.source == "suppression" else 3,) * 2) for spec in SPECS]
    monkeypatch.setattr("evalsure.auditing.api.SPECS", specs)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text("def a(m): return 'One.'\ndef b(m): return 'Two.'\n")

    def audit(*flags):
        result = CliRunner().invoke(program, ["audit", "py:app.py:a", "--out", "run", *flags])
        return " ".join(result.stdout.split())

    return audit


def test_replies_of_an_application_that_may_have_changed_are_said_to_be_old(screen):
    assert "earlier command" not in screen()
    assert "earlier command" not in screen()
    assert "from an earlier command, so this is about the system as it was" in screen("--reuse")
    assert "earlier command" not in screen("--fresh")


def test_next_steps_name_parts_as_the_table_does(screen):
    assert "what is undecided (capability" in screen("--baseline", "py:app.py:b", "--margin", "5%")


@pytest.fixture
def interruptible():
    """As the program's entry point makes it. A job in the background starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupted_audit_does_not_ask_for_the_claim_that_it_was_given(screen, tmp_path):
    (tmp_path / "app.py").write_text(
        "import signal, time\n"
        "def a(m): signal.raise_signal(signal.SIGINT); time.sleep(0.1); return 'One.'\n"
        "def b(m): return 'Two.'\n"
    )
    said = screen("--baseline", "py:app.py:b", "--margin", "5%", "--concurrency", "1")
    assert "Interrupted" in said
    assert "Decide what is good enough" not in said
