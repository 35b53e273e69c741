import pytest


@pytest.fixture(autouse=True)
def no_keys_and_short_waits(monkeypatch):
    for service in ("OPENAI", "ANTHROPIC"):
        monkeypatch.delenv(f"{service}_API_KEY", raising=False)
        monkeypatch.delenv(f"{service}_BASE_URL", raising=False)
    monkeypatch.setattr("evalsure.models.http.transport.FIRST_BACKOFF", 0.0002)
