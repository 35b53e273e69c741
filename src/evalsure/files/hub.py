"""Files of a data set on the Hugging Face Hub, through the Hub client's own cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.secrets import without_secrets


@dataclass(frozen=True)
class Snapshot:
    folder: Path  # the files lie under it as they do in the repository
    revision: str  # the commit that they all come from


def download(repo: str, files: Sequence[str]) -> Snapshot:
    """Fetch only `files`, at the newest commit. Offline, the cached commit serves."""
    first = _fetch(repo, files[0], "main")
    # The cache keeps a file at snapshots/COMMIT/NAME.
    folder = first.parents[files[0].count("/")]
    for file in files[1:]:
        _fetch(repo, file, folder.name)
    return Snapshot(folder, folder.name)


def _fetch(repo: str, file: str, revision: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, repo_type="dataset", revision=revision))
    except errors.LocalEntryNotFoundError:
        cause = "the Hub could not be reached or refused the request, and the file is not cached"
    except errors.RepositoryNotFoundError:
        cause = "the Hub has no such data set, or HF_TOKEN does not give access to it"
    except errors.EntryNotFoundError:
        cause = "the data set has no such file"
    # What a broken transfer raises depends on the client's version and its transport.
    except Exception as error:
        detail = without_secrets(f"{type(error).__name__}: {error}").splitlines()[0]
        cause = f"the download failed ({detail:.200})"
    raise InputError(f"{repo}/{file}: {cause}. Try again, or give a local copy with --data PATH.")
