"""Hub models, against a cache laid out as the client does and a scripted client."""

import hashlib

import pytest
from huggingface_hub import ModelInfo, constants, errors

from evalsure.core.errors import InputError, RunStopped
from evalsure.core.model import ModelOptions
from evalsure.models.local import hub
from evalsure.models.local.checkpoint import locate

COMMIT = "c" * 40
BLOB = "a" * 64


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repo = tmp_path / "models--org--tiny"
    folder = repo / "snapshots" / COMMIT
    for path in (folder, repo / "blobs", repo / "refs"):
        path.mkdir(parents=True)
    (repo / "refs" / "main").write_text(COMMIT)
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_text("{}")
    # The blob is itself a link, into a store that names files by another hash.
    (tmp_path / ("b" * 64)).write_bytes(b"weights")
    (repo / "blobs" / BLOB).symlink_to(tmp_path / ("b" * 64))
    (folder / "model.safetensors").symlink_to(f"../../blobs/{BLOB}")
    return folder


def test_a_cached_model_opens_offline_and_one_link_gives_its_hash(snapshot):
    checkpoint = locate("org/tiny", ModelOptions())
    assert checkpoint.revision == COMMIT
    assert checkpoint.hashes(checkpoint.weights) == {"model.safetensors": BLOB}


def test_a_link_to_anything_but_a_blob_is_hashed(snapshot, tmp_path):
    (snapshot / "model.safetensors").unlink()
    (snapshot / "model.safetensors").symlink_to(tmp_path / ("b" * 64))
    checkpoint = locate("org/tiny", ModelOptions())
    assert [*checkpoint.hashes(checkpoint.weights).values()] == [
        hashlib.sha256(b"weights").hexdigest()
    ]


def test_offline_without_a_copy_says_so(snapshot):
    with pytest.raises(RunStopped, match="no whole copy in the cache"):
        locate("org/other", ModelOptions())
    with pytest.raises(InputError, match="no such model"):
        locate("not a/valid/name", ModelOptions())


@pytest.mark.parametrize("trusted", [False, True])
def test_only_the_needed_files_are_fetched(tmp_path, monkeypatch, trusted):
    needed = {"config.json", "tokenizer.json", "chat_template.jinja", "generation_config.json"}
    needed |= {"model.safetensors.index.json", "model-00001-of-00001.safetensors"}
    spare = {"pytorch_model.bin", "consolidated.safetensors", "onnx/tokenizer.json", "README.md"}
    spare |= {"original/tokenizer.model", "training_args.bin"}
    fetched = set()

    def download(repo, name, revision):
        fetched.add(name)
        (tmp_path / name).write_text("{}")
        return tmp_path / name

    monkeypatch.setattr(hub, "hf_hub_download", download)
    files = [{"rfilename": name} for name in (*needed, *spare, "own.py")]
    monkeypatch.setattr(hub, "model_info", lambda repo, **_: ModelInfo(id=repo, siblings=files))
    locate("org/tiny", ModelOptions(trust_remote_code=trusted))
    assert fetched == needed | ({"own.py"} if trusted else set())


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (errors.GatedRepoError, "Accept its terms"),
        (errors.RepositoryNotFoundError, "Check the spelling"),
        (errors.RevisionNotFoundError, 'no revision "v9"'),
        (errors.RemoteEntryNotFoundError, "no config.json"),
    ],
)
def test_the_hub_s_refusals_come_with_the_fix(monkeypatch, kind, words):
    def download(*_, **__):
        raise kind.__new__(kind)  # its constructor wants a live response

    monkeypatch.setattr(hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=words):
        locate("org/tiny", ModelOptions(revision="v9"))
