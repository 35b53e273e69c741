import pytest
import yaml

import evalsure


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table(tmp_path):
    """Writes NAME.csv, in which the first `ones` of `items` rows hold a 1."""

    def write(name, ones, items, column="correct"):
        rows = (f"{name},t,q{n},{'ab'[n % 2]},{int(n < ones)}\n" for n in range(items))
        (tmp_path / f"{name}.csv").write_text(f"system,task,id,category,{column}\n{''.join(rows)}")
        return {"source": f"{name}.csv", "system": name, "task": "t"}

    return write


@pytest.fixture
def claims(tmp_path):
    """Writes claims.yaml. Claims with no name are numbered."""

    def write(*listed, **shared):
        named = [{"name": f"claim {n}", **each} for n, each in enumerate(listed or [{}], 1)]
        path = tmp_path / "claims.yaml"
        path.write_text(yaml.safe_dump({**shared, "claims": named}, sort_keys=False))
        return path

    return write


@pytest.fixture
def check(claims):
    return lambda *listed, **shared: evalsure.check(claims(*listed, **shared))
