import pytest

from support.toy_facts import sentences, train_toy


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return train_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """About every subject but the one that the tests edit."""
    path = tmp_path_factory.mktemp("text") / "other.txt"
    path.write_text(" ".join(sentences(400, without="B")))
    return path


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder
