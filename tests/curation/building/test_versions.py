import hashlib
import json

import pytest

import evalsure
from support.building import add, codes, frozen, read, rows, sides, started, write
from support.cli import evalsure as command


def run(folder, **options):
    return evalsure.run(folder, lambda messages: "yes", progress=False, **options)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changes(folder):
    result = evalsure.verify_dataset(folder).to_dict()
    found = [each for version in result["versions"] for each in version["changes"]]
    assert result["intact"] == (not found)
    return {(each["kind"], each["item"] or each["file"]) for each in found}


def documented_hash(*parts):
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def test_format_1_written_as_documented_opens(tmp_path):
    """Never edit this to suit the code: users' frozen versions look like this."""
    version = tmp_path / "old/versions/1"
    version.mkdir(parents=True)
    items = [
        {"id": "a", "input": "東京?", "target": "yes", "split": "test", "metadata": {"hard": True}},
        {"id": "a", "variant": "v", "input": "Tokyo?", "target": ["no"], "split": "test"},
    ]
    write(version / "items.jsonl", [{**row, "canary": "tweet"} for row in items])
    (version / "card.yaml").write_text("name: old\n")
    hashes = [["a", documented_hash(items[0])], ["a (v)", documented_hash(items[1])]]
    files = {"card.yaml": documented_hash("name: old")}
    manifest = {"format": 1, "version": 1, "hash": documented_hash(hashes, files)}
    manifest |= {"canary": "tweet", "frozen": "2026-01-01T00:00:00Z", "retired": [], "warnings": {}}
    write(version / "manifest.json", [{**manifest, "files": files, "items": dict(hashes)}])
    assert not changes(version)
    assert run(version, split="test").estimates[0].value == 0.5

    write(version / "manifest.json", [{"format": 2}])
    with pytest.raises(evalsure.InputError, match="Upgrade evalsure"):
        evalsure.verify_dataset(version)


def test_each_kind_of_change_is_named_and_refused(tmp_path):
    folder = frozen(tmp_path / "set")
    path = folder / "versions/1/items.jsonl"
    stored = read(path)
    stored[0]["target"] = "no"
    stored[1]["split"] = "dev" if stored[1]["split"] == "test" else "test"
    del stored[2]["canary"]
    stored[3]["id"] = "new"
    stored[4], stored[5] = stored[5], stored[4]
    write(path, [*stored, stored[6], "text"])
    (folder / "versions/1/card.yaml").write_text("name: other\n")
    assert changes(folder) == {
        *(("changed", name) for name in ("q0", "q1", "q2", "card.yaml")),
        *(("added", "new"), ("added", "q6"), ("removed", "q3")),
        *(("reordered", "items.jsonl"), ("unreadable", "items.jsonl:14")),
    }
    assert "item q0 changed" in command("dataset", "verify", folder, code=1).stdout
    with pytest.raises(evalsure.InputError, match=r"has changed since it was frozen.*q0"):
        run(folder)


@pytest.mark.parametrize("name", ["items.jsonl", "card.yaml", "manifest.json"])
def test_a_lost_or_cut_file_is_a_change(tmp_path, name):
    path = frozen(tmp_path / "set") / "versions/1" / name
    path.write_bytes(path.read_bytes()[:100])
    assert changes(tmp_path / "set")
    path.unlink()
    assert changes(tmp_path / "set") == {("removed", name)}


def test_a_manifest_edited_to_match_one_item_is_a_change(tmp_path):
    version = frozen(tmp_path / "set") / "versions/1"
    write(version / "items.jsonl", read(version / "items.jsonl")[1:])
    manifest = json.loads((version / "manifest.json").read_text())
    del manifest["items"]["q0"]
    write(version / "manifest.json", [manifest])
    assert changes(version) == {("changed", "manifest.json")}


def test_a_windows_checkout_is_no_change(tmp_path):
    odd = {"id": "odd", "input": "a\r\nb\u2028c \x85 東京", "target": "007", "score": 0.1}
    folder = frozen(tmp_path / "set", [*rows(8), odd])
    for path in (each for each in folder.rglob("*") if each.is_file()):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert not changes(folder)
    assert not evalsure.verify_dataset(folder).warnings
    assert evalsure.freeze_dataset(folder).to_dict()["new"] is False
    trials = run(folder, split=sides(folder)["odd"]).trials()
    assert [t.item.input for t in trials if t.item.id == "odd"] == [odd["input"]]


def test_edits_wait_for_a_new_version_and_earlier_ones_stay_whole(tmp_path):
    folder = frozen(tmp_path / "set")
    first = {path: path.read_bytes() for path in (folder / "versions/1").iterdir()}
    add(folder, rows(4, 12, hard=True))
    assert "unfrozen_changes" in codes(run(folder))
    (edits,) = evalsure.verify_dataset(folder).warnings
    assert "item q12 added" in edits.message
    assert "changed" not in edits.message
    assert evalsure.dataset_card(folder).to_dict()["hash"] is None
    with pytest.raises(evalsure.InputError, match=r"items.jsonl:13: this item has no split"):
        evalsure.freeze_dataset(folder)
    evalsure.split_dataset(folder)
    second = evalsure.freeze_dataset(folder).to_dict()
    assert second["version"] == 2
    assert first == {path: path.read_bytes() for path in first}
    assert {row["canary"] for row in read(folder / "versions/1/items.jsonl")} == {second["canary"]}
    assert run(folder, split="test").estimates[0].items == 12
    assert run(folder / "versions/1", split="test").estimates[0].items == 9


def test_the_hash_is_of_the_content_and_the_canary_is_not(tmp_path):
    one, two = (frozen(tmp_path / name, card="name: same\n") for name in ("one", "two"))
    one, two = (evalsure.dataset_card(each).to_dict() for each in (one, two))
    assert one["hash"] == two["hash"]
    assert one["canary"] != two["canary"]


def test_a_users_own_leaky_split_is_said_in_every_report(tmp_path):
    leak = {**rows(1, split="dev")[0], "id": "leak"}
    folder = started(tmp_path / "set", [*rows(5, split="test"), leak])
    assert "splits_overlap" in codes(evalsure.freeze_dataset(folder))
    assert "splits_overlap" in codes(run(folder, split="test"))


def test_retiring_makes_a_version_without_the_items_and_keeps_controls(tmp_path):
    folder = frozen(tmp_path / "set", rows(12) + rows(2, 12, arm="benign_control"))
    before = sides(folder)
    file = write(tmp_path / "saturation.json", [{"saturated": ["q1", "q2", "q12"]}])
    result = evalsure.retire_items(folder, file)
    assert result.to_dict()["retired"] == ["q1", "q2"]
    assert {"controls_kept", "scores_not_comparable"} <= codes(result)
    kept = {name: side for name, side in before.items() if name not in ("q1", "q2")}
    assert sides(folder) == sides(folder / "versions/2") == kept
    assert sides(folder / "versions/1") == before
    assert evalsure.retire_items(folder, file).to_dict()["new"] is False
    for ids, message in ((["q99"], "no items with the ids q99"), ([*before], "no test item")):
        with pytest.raises(evalsure.InputError, match=message):
            evalsure.retire_items(folder, ids)
    add(folder, rows(1, 50, split="test"))
    with pytest.raises(evalsure.InputError, match="not frozen"):
        evalsure.retire_items(folder, ["q3"])


def test_targets_may_be_missing_until_freezing(tmp_path):
    folder = started(tmp_path / "set", [*rows(7), {"id": "open", "input": "Well?"}])
    evalsure.split_dataset(folder)
    with pytest.raises(evalsure.InputError, match="have no target: open"):
        evalsure.freeze_dataset(folder)


def test_init_keeps_a_yaml_tasks_settings_and_overwrites_nothing(tmp_path):
    (tmp_path / "raw.csv").write_text("country,city\nPeru,Lima\nChad,N'Djamena\n")
    (tmp_path / "task.yaml").write_text(
        "data: raw.csv\nprompt: 'Capital of {{ country }}:'\ncolumns: {target: city}\n"
        "scorer: includes\nsystem: Be brief.\n"
    )
    result = evalsure.init_dataset("task.yaml", "set")
    assert codes(result) == {"no_hard_cases", "no_benign_controls"}
    first = read(tmp_path / "set/items.jsonl")[0]
    assert (first["id"], first["input"], first["target"]) == ("1", "Capital of Peru:", "Lima")
    card = evalsure.dataset_card("set")
    settings = {"scorer": ["includes"], "system": "Be brief.", "verbatim": True}
    assert card.to_dict()["task"] == settings
    assert {"card_incomplete", "no_labels", "not_frozen"} <= codes(card)
    with pytest.raises(evalsure.InputError, match="already has card"):
        evalsure.init_dataset("task.yaml", "set")


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ("name: a\nconstrut: b\n", r'card.yaml:2: unknown key "construt". Did you mean'),
        ("name: a\nmade_by: Ann\n", r"card.yaml:2: .*person, model or both"),
        ("name: a\ntask:\n  sistem: b\n", r'card.yaml:3: .*Did you mean "system"'),
        ("name: a\ntask:\n  shots: many\n", r'card.yaml:3: "shots"'),
        ("construct: b\n", "has no name"),
    ],
)
def test_a_bad_card_is_refused_before_it_is_frozen(tmp_path, card, message):
    with pytest.raises(evalsure.InputError, match=message):
        frozen(tmp_path / "set", card=card)


def test_the_card_counts_only_labels_of_the_items_as_they_read(tmp_path):
    folder = started(tmp_path / "set", rows(10))
    # Agreement on 8 of 10, with even margins: kappa is (0.8 - 0.5) / 0.5.
    given = {"ann": "yyyyynnnnn", "bo": "yyyynynnnn"}
    labels = [
        {"format": 1, "item": f"q{n}", "rater": rater, "labelled_by": "person", "label": label}
        for rater, each in given.items()
        for n, label in enumerate(each)
    ]
    stale = [{**labels[0], "item": "gone"}, {**labels[0], "rater": "cy", "item_hash": "other"}]
    write(folder / "labels.jsonl", labels + stale)
    found = evalsure.dataset_card(folder).to_dict()["labels"]
    assert found["estimates"][0]["value"] == pytest.approx(0.6)
    assert (found["items"], found["outdated"], found["disagreements"]) == (10, 2, 2)


def test_a_test_item_that_was_once_in_development_is_named(tmp_path):
    folder = frozen(tmp_path / "b")
    items = read(folder / "items.jsonl")
    moved, dropped, *_ = (each for each in items if each["split"] == "dev")
    add(folder, rows(1, start=50, split="test"))
    assert "test_items_were_dev" not in codes(evalsure.freeze_dataset(folder))

    moved["split"] = "test"
    dropped |= {"id": "twin", "input": dropped["input"] + " too", "split": "test"}
    write(folder / "items.jsonl", items)
    for result in (evalsure.freeze_dataset(folder), run(folder, split="test")):
        [text] = (w.message for w in result.warnings if w.code == "test_items_were_dev")
        assert text.startswith("2 test items")
        assert moved["id"] in text
        assert "twin" in text


def test_a_version_is_not_split_again_from_inside_it(tmp_path, monkeypatch):
    folder = frozen(tmp_path / "b")
    monkeypatch.chdir(folder / "versions/1")
    with pytest.raises(evalsure.InputError, match="is a frozen version"):
        evalsure.split_dataset(".", fresh=True, seed=3)
    assert not changes(folder)
