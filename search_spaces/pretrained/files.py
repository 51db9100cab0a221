"""Finding a checkpoint's files, in a folder or on the Hugging Face hub. Only JSON and safetensors are fetched."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from search_spaces.protocol import UnavailableError

WEIGHTS = "model.safetensors"
EXTRA = "it needs the extra pretrained: pip install 'gene-nas[pretrained]'"

_FILES = ("config.json", "preprocessor_config.json", "tokenizer.json", WEIGHTS)
_TIMEOUT = 5  # seconds, for the hub's first answer
_DIGEST_LENGTH = 16


def find_folder(name: str, revision: str | None) -> tuple[Path, str]:
    """Return the folder of a checkpoint, and its revision: a commit on the hub, or a digest of a folder's weights.

    Raises:
        UnavailableError: The files cannot be had, or are damaged.
    """
    if not Path(name).is_absolute():
        folder = _from_hub(name, revision)
        _require_whole(folder / WEIGHTS)
        return folder, folder.name
    folder = Path(name)
    for needed in ("config.json", WEIGHTS):
        if not (folder / needed).is_file():
            raise UnavailableError(f"{folder / needed} does not exist")
    return folder, require_revision(_require_whole(folder / WEIGHTS), revision)


def require_revision(sha256: str, revision: str | None) -> str:
    """Return the revision of weights that have no commit, which must be `revision` if that is given."""
    if revision and not sha256.startswith(revision):
        raise UnavailableError(f"its weights have changed since they had the revision {revision}")
    return sha256[:_DIGEST_LENGTH]


def _from_hub(name: str, revision: str | None) -> Path:
    """Return the cached files if they are there, so that nothing waits for a network, and else fetch them."""
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise UnavailableError(EXTRA) from error
    with suppress(OSError, ValueError):
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=[*_FILES], local_files_only=True))
        if _has_all_files(folder):
            return folder
    try:
        about = hub.model_info(name, revision=revision, timeout=_TIMEOUT)  # one try, where a download makes many
    except (hub.errors.HfHubHTTPError, hub.errors.HFValidationError) as error:
        raise UnavailableError(f"it is no folder, and the hub does not give it ({_cause(error)})") from error
    except Exception as error:  # the hub's client passes on the errors of whichever library it connects with
        raise UnavailableError(f"the Hugging Face hub cannot be reached ({_cause(error)})") from error
    listed = {file.rfilename for file in about.siblings or ()}
    if not {"config.json", WEIGHTS} <= listed:
        raise UnavailableError(f"it lacks config.json or {WEIGHTS}, and no other form of weights is loaded")
    try:
        # The weights come last, so that they mark a whole download.
        files = [hub.hf_hub_download(name, file, revision=revision) for file in _FILES if file in listed]
    except Exception as error:
        raise UnavailableError(f"its download broke off ({_cause(error)}), so try again") from error
    return Path(files[-1]).parent


def _has_all_files(folder: Path) -> bool:
    """Another program may have cached the weights without the preparation, which only timm keeps in config.json."""
    present = {file for file in _FILES if (folder / file).is_file()}
    if not {"config.json", WEIGHTS} <= present:
        return False
    return len(present) > 2 or b"pretrained_cfg" in (folder / "config.json").read_bytes()


def _cause(error: Exception) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _require_whole(weights: Path) -> str:
    """Return the SHA-256 of a file of weights, unless it is damaged. The hub's cache names a file by that."""
    from safetensors import SafetensorError, safe_open

    stored = weights.resolve()
    damaged = UnavailableError(f"{stored} is damaged, so delete it and fetch it again")
    try:
        with safe_open(weights, "numpy"), weights.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except (SafetensorError, OSError) as error:
        raise damaged from error
    if re.fullmatch("[0-9a-f]{64}", stored.name) and stored.name != sha256:
        raise damaged
    return sha256
