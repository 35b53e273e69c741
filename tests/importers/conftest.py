import json

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text as it is, a list as JSON Lines and a dictionary as JSON."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif isinstance(content, dict):
            content = json.dumps(content, indent=1)
        path.write_text(content, encoding="utf-8")
        return path

    return write
