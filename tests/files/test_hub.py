"""The real Hub client against a loopback server that holds model-written rows."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from evalsure.core.errors import InputError
from evalsure.files.hub import download
from support.benchmark_files import HUB, REPOS, write
from support.playing import benchmark

OLD, NEW = "a" * 40, "b" * 40


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo, _, rest = self.path.removeprefix("/datasets/").partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = self.server.main if revision == "main" else revision
        folder = self.server.folder / commit / repo
        body = b""
        if self.server.status or not (folder / name).is_file():
            self.send_response(self.server.status or 404)
            if not self.server.status:
                self.send_header(
                    "X-Error-Code", "EntryNotFound" if folder.is_dir() else "RepoNotFound"
                )
        else:
            body = (folder / name).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return name, body

    def do_GET(self):
        name, body = self.do_HEAD()
        if body:
            self.server.sent.append(name)
            self.server.main = self.server.main_after_download or self.server.main
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.sent, server.status = tmp_path / "hub", [], None
    server.main, server.main_after_download = OLD, None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    # What HF_ENDPOINT and HF_HOME set, which the client reads only when it is imported.
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", HUB)
def test_a_benchmark_loads_from_the_hub_and_records_the_revision(hub, name):
    folder = write(hub.folder / OLD / REPOS[name], HUB[name])
    task = benchmark(name)
    assert (task.details["data"], task.details["revision"]) == (REPOS[name], OLD)
    assert task.items == benchmark(name, folder).items


def test_only_the_files_needed_are_fetched_and_only_once(hub):
    write(hub.folder / OLD / REPOS["arc"], HUB["arc"])
    benchmark("arc", subset=["challenge"])
    assert hub.sent == ["ARC-Challenge/test-00000-of-00001.parquet"]
    assert benchmark("arc", subset=["challenge"], shots=1).warnings == {}
    assert hub.sent[1:] == ["ARC-Challenge/train-00000-of-00001.parquet"]


def test_all_files_come_from_one_commit_and_a_new_commit_is_noticed(hub):
    for commit in (OLD, NEW):
        write(hub.folder / commit / "org/set", {"x/test.txt": commit, "train.txt": commit + "!"})
    hub.main_after_download = NEW
    for commit in (OLD, NEW):
        snapshot = download("org/set", ["x/test.txt", "train.txt"])
        assert snapshot.revision == commit
        assert (snapshot.folder / "x/test.txt").read_text() == commit
        assert (snapshot.folder / "train.txt").read_text() == commit + "!"


def test_offline_the_cache_serves_or_the_message_names_data(hub, monkeypatch):
    write(hub.folder / OLD / REPOS["lambada"], HUB["lambada"])
    online = benchmark("lambada")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert benchmark("lambada").details == online.details
    with pytest.raises(InputError, match=r"openai/gsm8k/.* could not be reached.* --data PATH"):
        benchmark("gsm8k")


@pytest.mark.parametrize(
    ("repo", "status", "cause"),
    [
        ("org/set", None, "has no such file"),
        ("org/other", None, "no such data set"),
        ("org/set", 403, "refused the request"),
    ],
)
def test_failures_name_the_cause_and_the_fix(hub, repo, status, cause):
    write(hub.folder / OLD / "org/set", {"train.txt": "x"})
    hub.status = status
    with pytest.raises(InputError, match=f"{repo}/test.txt: .*{cause}.* --data PATH"):
        download(repo, ["test.txt"])
