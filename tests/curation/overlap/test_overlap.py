import gzip
import json
import tracemalloc
import unicodedata
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies as st
from scipy.stats import beta

from evalsure import InputError, overlap
from evalsure.curation.overlap.analysis import spans_of, words_of
from evalsure.curation.overlap.corpus import PIECE, Corpus, zstd
from support.cli import evalsure


def words(count, seed):
    random = Random(seed)
    return " ".join(f"w{random.randrange(10**6)}" for _ in range(count))


def items(folder, questions, **fields):
    rows = ({"id": f"q{n}", "input": q, "target": "x", **fields} for n, q in enumerate(questions))
    (folder / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "items.jsonl"


def against(folder, questions, text, name="c.txt", **fields):
    (folder / name).write_text(text, encoding="utf-8")
    return overlap(items(folder, questions, **fields), folder / name)


QUESTIONS = [words(20, n) for n in range(10)]


def test_a_planted_item_is_found_with_its_text_and_place(tmp_path):
    copy = QUESTIONS[3].upper().replace(" ", ", ")
    found = against(tmp_path, QUESTIONS, f"{words(50, 'a')}\n\nSee: {copy}! {words(9, 'b')}")
    (match,) = found.matches
    assert (match.id, match.ngrams_found, match.text) == ("q3", 8, copy)
    assert match.place == f"{tmp_path / 'c.txt'}:3"
    (share,) = found.estimates
    assert (share.value, share.high) == pytest.approx((0.1, beta.ppf(0.975, 2, 9)))


def test_a_clean_corpus_is_quiet_and_proves_nothing(tmp_path):
    twelve = " ".join(QUESTIONS[0].split()[:12])
    (tmp_path / "c.txt").write_text(f"{words(500, 'a')} {twelve} end")
    shown = evalsure("dataset", "overlap", items(tmp_path, QUESTIONS), tmp_path / "c.txt").stdout
    assert "0 of 10" in shown
    assert "Finding nothing proves nothing" in shown


def test_every_format_in_a_folder(tmp_path):
    folder = tmp_path / "corpus" / "inner"
    folder.mkdir(parents=True)
    lines = [(json.dumps({"text": q.replace(" ", "\n")}) + "\n").encode() for q in QUESTIONS]
    (folder / "a.jsonl").write_bytes(lines[0])
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(b"{}\n" + lines[1]))
    (folder / "c.zst").write_bytes(b"".join(map(zstd.compress, lines[2:4])))
    pq.write_table(pa.table({"turns": [[], [{"said": QUESTIONS[4]}]]}), folder / "d.parquet")
    (folder / "e.txt").write_text(QUESTIONS[5], encoding="utf-16")
    (folder / "f.pdf").write_bytes(b"%PDF-1.4")
    found = overlap(items(tmp_path, QUESTIONS), folder.parent)
    assert [each.place.removeprefix(f"{folder}/") for each in found.matches] == [
        *("a.jsonl:1", "b.jsonl.gz:2", "c.zst:1", "c.zst:2", "d.parquet, row 2", "e.txt:1")
    ]
    assert [warning.code for warning in found.warnings] == ["files_skipped"]


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_a_file_that_was_cut_off_is_refused(tmp_path, pack):
    (tmp_path / "c").write_bytes(pack(words(40_000, "a").encode())[:-50])
    with pytest.raises(InputError, match="Copy it again"):
        overlap(items(tmp_path, QUESTIONS), tmp_path / "c")


def test_unicode_forms_and_text_without_spaces(tmp_path):
    french = f"Le café ﬁn de la Straße {words(7, 1)}"
    chinese = "下列哪一项是光合作用在叶绿体中产生的主要产物？"
    copy = unicodedata.normalize("NFD", f"ＬＥ CA\u00adFÉ “fin” de la STRASSE {words(7, 1)}")
    text = json.dumps({"text": f"{copy} 问题{chinese[:9]} {chinese[9:-1]}答案"})
    found = against(tmp_path, [french, chinese], text, "c.jsonl")
    assert [(e.status, e.ngrams_found) for e in found.items] == [("overlap", 1), ("overlap", 10)]


def test_short_items_are_weak_evidence_and_counted_apart(tmp_path):
    questions = ["Who wrote Emma?", "Who wrote Ulysses?", QUESTIONS[0]]
    found = against(tmp_path, questions, "Quiz: who wrote 'Emma'. Who wrote it?")
    assert [each.status for each in found.items] == ["weak", "not_found", "not_found"]
    assert {e.name: e.value for e in found.estimates} == {"overlap": 0, "weak_overlap": 0.5}
    assert "weak evidence" in found.warnings[0].message


def test_boilerplate_does_not_count_but_a_clusters_passage_does(tmp_path):
    shared = words(15, "template")
    questions = [f"{shared} {question}" for question in QUESTIONS]
    text = f"{shared} {QUESTIONS[0].split()[0]} and so on\n{QUESTIONS[7]}"
    assert [each.id for each in against(tmp_path, questions, text).matches] == ["q7"]
    assert len(against(tmp_path, questions, text, cluster="one").matches) == 10


def test_no_match_spans_two_records(tmp_path):
    halves = QUESTIONS[0].split()[:10], QUESTIONS[0].split()[10:]
    text = "".join(json.dumps(" ".join(half)) + "\n" for half in halves)
    assert against(tmp_path, QUESTIONS, text, "c.jsonl").matches == []


@pytest.mark.parametrize("name", ["c.txt", "c.jsonl"])
def test_a_match_across_a_cut_in_a_long_line(tmp_path, name):
    before = "pad " * (PIECE // 4 - 15)
    (match,) = against(tmp_path, QUESTIONS, f"\n{before}{QUESTIONS[2]} {before}", name).matches
    assert (match.id, match.ngrams_found) == ("q2", 8)
    assert match.place.endswith(f":2, near character {len(before) + 1:,}")


@pytest.mark.parametrize("name", ["c.txt", "c.jsonl"])
def test_one_enormous_line_takes_little_memory(tmp_path, name):
    (tmp_path / name).write_text("word " * 2_000_000)
    corpus = Corpus([tmp_path / name])
    tracemalloc.start()
    for _ in corpus:
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.characters == 10_000_000
    assert peak < 4_000_000


def test_an_empty_corpus_is_no_clean_bill(tmp_path):
    with pytest.raises(InputError, match="no text in the corpus"):
        against(tmp_path, QUESTIONS, "")


@given(st.text() | st.text(st.characters(max_codepoint=127)))
def test_words_line_up_with_their_spans(text):
    assert words_of(text) == [words_of(text[start:end])[0] for start, end in spans_of(text)]


def test_the_items_own_file_in_the_corpus_is_pointed_out(tmp_path):
    assert not against(tmp_path, QUESTIONS, QUESTIONS[0]).warnings
    (warning,) = overlap(tmp_path / "items.jsonl", tmp_path).warnings
    assert warning.code == "items_in_corpus"
    assert warning.message.endswith("items.jsonl.")
