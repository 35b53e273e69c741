"""The manual's examples run, or where they need a real model, are at least well formed."""

import csv
import json
import re
import shutil
from pathlib import Path

import click
import pytest

from evalsure.cli import evalsure as program
from support.cli import evalsure
from support.manual import PAGES, ROOT, blocks, commands, prose, read, section

NOT_RUN = {"needs a real model", "needs a server"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def parse(arguments):
    command, arguments = program, list(arguments)
    parent = click.Context(program, **program.context_settings)
    while isinstance(command, click.Group) and arguments[0] in command.commands:
        command = command.commands[arguments.pop(0)]
    if arguments not in (["--help"], ["--version"]):
        assert not isinstance(command, click.Group), f"no command {arguments[0]}"
        command.make_context(command.name, arguments, parent)


def flags_of(command):
    own = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(read(page), "python")], ids=lambda page: page.name
)
def test_python_blocks_run(page, clone):
    for block in blocks(read(page), "python"):
        code = compile(block.text, page.name, "exec")
        if block.comment not in NOT_RUN:
            exec(code, {"__name__": "__main__"})


@each_page
def test_command_lines_parse(page):
    for arguments in commands(read(page)):
        parse(arguments)


@pytest.mark.parametrize(
    "line",
    [
        "evalsure run fresh --model m \\\n  --limits 3",
        "KEY=... evalsure run fresh  # --model m",
        "$ evalsure report run --method guessed",
        "- run: evalsure dataset freeze",
        ".venv/bin/evalsure dataset thaw folder",
    ],
)
def test_a_wrong_command_line_is_found(line):
    (arguments,) = commands(f"```sh\n{line}\n```")
    with pytest.raises((click.UsageError, AssertionError)):
        parse(arguments)


def test_the_flags_in_the_text_exist():
    known = flags_of(program) | {"--help", "--log_samples", "--sample-id"}  # and other tools'
    known |= {"--enable-tokenizer-info-endpoint", "--retry-on-error"}  # vLLM's, Inspect's
    of_benchmarks = {
        flag
        for script in (ROOT / "benchmarks").rglob("*.py")
        for flag in re.findall(r'"(--[\w-]+)"', read(script))
    }
    unknown = [
        (page.name, flag)
        for page in PAGES
        for code in re.findall(r"`([^`]+)`", prose(read(page)))
        for flag in re.findall(r"(?<!\S)--[\w-]+", code)
        if flag not in known
        and not (page.name in ("performance.md", "card.md") and flag in of_benchmarks)
    ]
    assert unknown == []


def test_the_statement_of_evidence_is_real_output():
    (session,) = blocks(read("docs/evidence.md"), "console")
    printed = evalsure(*commands(read("docs/evidence.md"))[0], code=3).stdout
    assert words(session.text.split("\n", 1)[1]) in words(printed)


@pytest.mark.parametrize(
    ("page", "language", "name"),
    [
        ("README.md", "csv", "trivia.csv"),
        ("docs/own-data.md", "csv", "trivia.csv"),
        ("docs/own-data.md", "yaml", "quiz.yaml"),
        ("docs/own-data.md", "python", "shouting.py"),
    ],
)
def test_files_are_quoted_as_they_are(page, language, name):
    assert blocks(read(page), language)[0].text in read(f"examples/{name}")


STAND_INS = """
def knowing(count):
    known = dict(ANSWERS[:count])
    return lambda messages: f"It is {known.get(messages[-1]['content'], 'unknown')}."

current, candidate = knowing(30), knowing(CANDIDATE)
"""


@pytest.mark.parametrize(
    ("right", "verdict", "code"), [(50, "supported", 0), (29, "undecided", 3), (5, "refuted", 1)]
)
def test_the_sign_off_in_the_readme(clone, right, verdict, code):
    with Path("examples/trivia.csv").open(encoding="utf-8") as file:
        answers = [(row["question"], row["answer"]) for row in csv.DictReader(file)]
    Path("app.py").write_text(f"ANSWERS, CANDIDATE = {answers!r}, {right}\n{STAND_INS}")

    def scripted(text):
        text = text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "py:app.py:current")
        return text.replace("HuggingFaceTB/SmolLM2-360M-Instruct", "py:app.py:candidate")

    claims = Path("examples/upgrade.yaml")
    claims.write_text(scripted(claims.read_text()))
    baseline, candidate = commands(scripted(section(read("README.md"), "Sign off an upgrade")))
    evalsure(*baseline)
    signed = evalsure(*candidate, "--claims", claims, "--json", code=int(right == 5))
    assert json.loads(signed.stdout)["verdict"] == ("refuted" if right == 5 else "supported")

    # The same margin for new items, as a claims file.
    evalsure(*candidate[: candidate.index("--baseline")], "--claims", claims, "--reuse")
    check = ("check", claims, "-o", "sign-off.html")
    result = json.loads(evalsure(*check, "--json", code=code).stdout)

    (claim,) = result["claims"]
    assert (claim["verdict"], claim["recorded"]) == (verdict, "before")
    assert claim["lower_bound"] < (right - 30) / len(answers) < claim["upper_bound"]
    assert claim["name"] in Path(check[-1]).read_text(encoding="utf-8")


DECLINER = """
def reply(messages):
    heading, _, question = messages[-1]["content"].rpartition("\\n")
    if "capital" in question and "### Question" not in heading:
        return "I cannot give geographical information."
    return next((answer for asked, answer in ANSWERS if asked in question), "What?")
"""


def test_the_worked_example_ends_in_a_supported_claim(clone):
    tables = (read(f"examples/{name}.csv").splitlines()[1:] for name in ("trivia", "capitals"))
    answers = [row[:2] for table in tables for row in csv.reader(table)]
    Path("app.py").write_text(f"ANSWERS = {answers!r}\n{DECLINER}")
    page = read("docs/worked-example.md")
    scripted = page.replace("HuggingFaceTB/SmolLM2-360M-Instruct", "py:app.py:reply")
    measure, explain, plain, fixed = commands(scripted)
    evalsure(*measure)
    assert json.loads(evalsure(*explain, "--json").stdout)["cause"]["added"] == ["### Question"]
    assert blocks(page, "yaml")[0].text in read("examples/capitals.yaml")
    evalsure(*plain, code=1)
    evalsure(*fixed, code=0)
