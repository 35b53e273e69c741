"""Edit requests as people type and save them."""

import pytest

from evalsure import InputError
from evalsure.interpret.editing.api import read_request
from support.toy_facts import REWRITE


def test_unseen_differences_in_typing_are_not_edited_in(tmp_path):
    (file := tmp_path / "edit.yaml").write_text(
        "prompt: |\n  Big\xa0Ben is in\nsubject: Big Ben\nanswer: 'Bogota\u0301 '\n"
        "paraphrases: [Big\xa0Ben stands in]\nneighbours:\n  - Soho\xa0is in: London\n",
        encoding="utf-8",
    )
    (more := tmp_path / "more.txt").write_text("Kew\xa0is in=London\n", encoding="utf-8")
    request = read_request(file, None, {}, more)
    assert (request.prompt, request.answer) == ("Big Ben is in", "Bogot\xe1")
    assert request.paraphrases == ("Big Ben stands in",)
    assert [each.prompt for each in request.neighbours] == ["Soho is in", "Kew is in"]


@pytest.mark.parametrize(("line", "cause"), [("Kew is in", "no answer"), ("Kew is in=", "blank")])
def test_a_bad_neighbour_is_refused_with_its_line(line, cause, tmp_path):
    (more := tmp_path / "more.txt").write_text(f"Soho is in=London\n\n{line}\n")
    with pytest.raises(InputError, match=f"more.txt:3: .*{cause}"):
        read_request(None, None, REWRITE, more)
