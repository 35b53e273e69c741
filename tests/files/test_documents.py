import gzip

import pytest
import yaml
from hypothesis import given, strategies as st

from evalsure.core.errors import InputError
from evalsure.files.documents import read_json, read_yaml, read_yaml_with_lines


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "d").write_text(text, encoding="utf-8")
        return tmp_path / "d"

    return write


def test_both_formats_share_the_decoding(tmp_path):
    path = tmp_path / "d"
    path.write_bytes(gzip.compress('{"a": ["東京", 1]}'.encode("utf-16")))
    assert read_json(path) == read_yaml(path) == {"a": ["東京", 1]}


@pytest.mark.parametrize(
    "text",
    ["007", "no", "On", "1e3", "12:30", "1.10", "4.0", "0x1F", "1_000", "2024-01-02", "True"],
)
def test_a_scalar_never_changes_its_spelling(file, text):
    assert read_yaml(file(f"{text}: {text}")) == {text: text}


def test_plain_values_aliases_and_lines(file):
    text = "a: &x {n: 4, f: 0.5}\nb:\n  - <<: *x\n    n: '4'\n  - true\n  - null\n"
    document, lines = read_yaml_with_lines(file(text))
    assert document == {"a": {"n": 4, "f": 0.5}, "b": [{"n": "4", "f": 0.5}, True, None]}
    assert (lines["b",], lines["b", 0, "n"], lines["b", 1]) == (2, 4, 5)


BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", 'd:3: the key "a" appears twice'),
        (BOMB, "aliases expand"),
        ("a: &x [*x]", "no earlier anchor"),
        ("[" * 70 + "]" * 70, "64 levels"),
        ("a: !!python/name:os.getcwd ''", "the tag"),
        ("a: {{ question }}", "Quote text"),
        ("a: 1\nb: Q: x", "d:2: not valid YAML"),
        ("a: 1\n---\nb: 2", "d:3: a second document"),
        ("a: \x07", "control character"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_doubtful_yaml_is_refused(file, text, message):
    with pytest.raises(InputError, match=message):
        read_yaml(file(text))


words = st.text("ab :#-01.'\n", max_size=6)
documents = st.recursive(
    words | st.integers(-99, 99) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@given(documents)
def test_what_pyyaml_writes_is_read_back(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "property.yaml"
    path.write_text(yaml.safe_dump(document), encoding="utf-8")
    assert read_yaml(path) == document


@pytest.mark.parametrize("text", ["Be polite.\0\n", "a: b\0c\n\n", "\0abc"])
def test_one_zero_byte_in_a_short_file_is_not_taken_for_utf_16(file, text):
    with pytest.raises(InputError, match="holds zero bytes"):
        read_yaml(file(text))
