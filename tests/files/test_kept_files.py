"""No output replaces a file that is not an earlier output of its kind."""

import json
import shutil
from pathlib import Path

import pytest

import evalsure
from evalsure.curation.building.api import dataset_card, init_dataset
from evalsure.curation.overlap.api import overlap
from evalsure.curation.saturation.api import saturation
from support.cli import evalsure as cli

STORED = Path(__file__).parents[1] / "compatibility" / "format1"
FORMATS = ("md", "csv", "json", "html")
RATINGS = "item,rater 1,rater 2\n" + "".join(
    f"{n},{'ab'[n % 2]},{'ab'[n % 3 > 0]}\n" for n in range(30)
)
CLAIMS = """
claims:
  - {name: good, source: a, system: lambda, task: sums, score: accuracy, acceptable: 50%}
"""
OWN_FILES = {
    "items.csv": "id,question,answer\n1,What is twice 1?,2\n",
    "facts.csv": "fact,value\nthe speed of light,299792458\n",
    "scores.csv": "system,task,name,group,value\nours,sums,accuracy,,0.5\n",
    "ratings.csv": RATINGS,
    "labels.json": json.dumps({"labels": [1, 0], "warnings": []}, indent=2),
    "notes.md": "## Summary\n\nWe met on Tuesday.\n",
    "index.html": "<!doctype html>\n<html><title>Ours</title></html>\n",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    rows = "".join(f"{n},What is twice {n}?,{2 * n}\n" for n in range(30))
    (folder / "sums.csv").write_text(f"id,question,answer\n{rows}")
    (folder / "rated.csv").write_text(RATINGS)
    (folder / "corpus.txt").write_text("Nothing of note. " * 20)
    (folder / "claims.yaml").write_text(CLAIMS)
    for name, reply in (("a", "4"), ("b", "6")):
        evalsure.run(folder / "sums.csv", lambda _, r=reply: r, out=folder / name, progress=False)
    init_dataset(folder / "sums.csv", folder / "benchmark")
    return folder


RESULTS = {
    "report": lambda at: evalsure.report(at / "a", acceptable=0.1),
    "evidence": lambda at: evalsure.evidence(at / "a"),
    "compare": lambda at: evalsure.compare(at / "a", at / "b"),
    "check": lambda at: evalsure.check(at / "claims.yaml"),
    "agree": lambda at: evalsure.agree(at / "rated.csv", rater=["rater 1", "rater 2"]),
    "plan": lambda at: evalsure.plan(acceptable=0.01),
    "card": lambda at: dataset_card(at / "benchmark"),
    "saturation": lambda at: saturation(at / "a", at / "b"),
    "overlap": lambda at: overlap(at / "sums.csv", at / "corpus.txt"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_replaces_its_earlier_self_and_no_file_of_the_user(name, folder, tmp_path):
    result = RESULTS[name](folder)
    for ending in (*FORMATS, *(["xml"] if name == "check" else [])):
        path = tmp_path / f"out.{ending}"
        path.touch()
        result.save(path)
        result.save(path)
    for file, text in OWN_FILES.items():
        (tmp_path / file).write_text(text)
        with pytest.raises(evalsure.InputError, match="so it is kept"):
            result.save(tmp_path / file)
        assert (tmp_path / file).read_text() == text


def test_agree_keeps_the_ratings_that_it_reads(tmp_path):
    (ratings := tmp_path / "ratings.csv").write_text(RATINGS)
    raters = ("--rater", "rater 1", "--rater", "rater 2")
    done = cli("agree", ratings, *raters, "-o", tmp_path / "first.md", "-o", ratings, code=2)
    assert "ratings.csv is this command's input" in done.stderr
    assert ratings.read_text() == RATINGS
    assert not (tmp_path / "first.md").exists()
    for _ in range(2):
        cli("agree", ratings, *raters, "-o", tmp_path / "disagreements.csv")


def test_an_output_that_someone_has_written_in_is_kept(folder, tmp_path):
    result = RESULTS["agree"](folder)
    result.save(page := tmp_path / "a.md")
    page.write_text(page.read_text().replace("\n", "\r\n"))
    result.save(page)
    page.write_text(page.read_text() + "Ann was right about item 3.\n")
    result.save(table := tmp_path / "a.csv")
    table.write_text(table.read_text().replace("\n", ",settled\n"))
    for path in (page, table):
        with pytest.raises(evalsure.InputError, match="is not as evalsure wrote it"):
            result.save(path)


@pytest.mark.parametrize("ending", ["json", "csv"])
def test_a_report_does_not_replace_an_agreement(ending, folder, tmp_path):
    RESULTS["agree"](folder).save(path := tmp_path / f"judge.{ending}")
    with pytest.raises(evalsure.InputError, match="agreement"):
        RESULTS["report"](folder).save(path)


def test_a_report_with_no_seal_is_known_by_its_opening(folder, tmp_path):
    text = "## Summary\n\nlambda · sums · 30 trials\n\nNo claim was made.\n"
    (path := tmp_path / "old.md").write_text(text, encoding="utf-8")
    RESULTS["report"](folder).save(path)


def test_export_replaces_only_an_export(folder, tmp_path):
    labels = '{"system": "ours", "task": "sums", "item": "1", "label": "pass"}\n'
    (path := tmp_path / "labels.jsonl").write_text(labels)
    assert "so it is kept" in cli("export", folder / "a", "-o", path, code=2).stderr
    assert path.read_text() == labels

    shutil.copy(STORED / "export.jsonl", path)
    assert "input" in cli("export", path, "--task", "sums", "-o", path, code=2).stderr
    for _ in range(2):
        cli("export", folder / "a", "-o", path)
    assert cli("export", folder / "a", "-o", "/dev/stdout").stdout == path.read_text()


def test_export_does_not_write_json_under_another_format_s_name(folder, tmp_path):
    done = cli("export", folder / "a", "-o", tmp_path / "trials.csv", code=2)
    assert "JSON Lines" in done.stderr
    assert not (tmp_path / "trials.csv").exists()


@pytest.mark.parametrize("file", ["items.csv", "labels.json"])
def test_labels_are_not_added_to_another_file(file, folder, tmp_path):
    (path := tmp_path / file).write_text(OWN_FILES[file])
    flags = ("--rater", "ann", "--labelled-by", "model", "--labels", path)
    cli("dataset", "label", folder / "a", *flags, code=2)
    assert path.read_text() == OWN_FILES[file]


def test_a_column_or_a_field_that_someone_added_is_kept(tmp_path):
    (source := tmp_path / "r.csv").write_text(
        "id,correct\n" + "".join(f"{n},1\n" for n in range(9))
    )
    table, export = tmp_path / "out.csv", tmp_path / "out.jsonl"
    cli("report", source, "--acceptable", "50%", "-o", table)
    cli("report", source, "-o", table)
    cli("export", source, "-o", export)
    header, row = table.read_text().splitlines()
    table.write_text(f"{header},my_notes\n{row},fine\n")
    lines = export.read_text().splitlines()
    lines[4] = lines[4][:-1] + ', "label": "fail"}'
    export.write_text("\n".join(lines) + "\n")
    assert "my_notes" in cli("report", source, "-o", table, code=2).stderr
    cli("export", source, "-o", export, code=2)
    assert "fine" in table.read_text()
    assert '"label"' in export.read_text()
