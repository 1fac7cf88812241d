"""Find the files of a pretrained model, in a directory or on the Hugging Face hub."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kge_pyg.errors import InputError
from kge_pyg.files.atomic import PathLike, expand_path

logger = logging.getLogger("kge_pyg")

# Configuration, tokenizer and weights. Pickles, Python files and ONNX copies are never fetched.
_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_IGNORED_PATTERNS = ["onnx/*", "openvino/*"]


@dataclass(frozen=True)
class ModelReference:
    """What a saved model records of the pretrained model that it used.

    Args:
        name: The model's name on the hub, or its absolute directory.
        revision: The commit on the hub. A directory has none.
    """

    name: str
    revision: str | None = None


def find_model_files(name: PathLike, revision: str | None, advice: str) -> tuple[Path, ModelReference]:
    """Return the model's directory and reference. A model that is in the local cache needs no request."""
    directory = expand_path(name)
    if directory.is_dir():
        reference = ModelReference(str(directory.resolve()))
    else:
        directory = _download_snapshot(str(name), revision, advice)
        reference = ModelReference(str(name), directory.name)
    if not _is_complete(directory):
        raise InputError(
            f"Expected config.json and model.safetensors in the pretrained model {str(name)!r}. "
            "Weights in other formats can run code when they load, so they are not read."
        )
    return directory, reference


def _is_complete(directory: Path) -> bool:
    return (directory / "config.json").is_file() and any(directory.glob("model*.safetensors"))


def _download_snapshot(name: str, revision: str | None, advice: str) -> Path:
    import httpx2
    from huggingface_hub import errors, snapshot_download

    def get_snapshot(local_files_only: bool) -> Path:
        directory = snapshot_download(
            name,
            revision=revision,
            allow_patterns=_FILE_PATTERNS,
            ignore_patterns=_IGNORED_PATTERNS,
            local_files_only=local_files_only,
        )
        return Path(directory)

    try:
        with suppress(errors.LocalEntryNotFoundError):
            if _is_complete(directory := get_snapshot(local_files_only=True)):
                return directory
        logger.info(f"Downloading {name} from the Hugging Face hub. Later runs use the cached copy.")
        return get_snapshot(local_files_only=False)
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        message = f"{name!r} is neither a directory nor a public model on the Hugging Face hub."
        raise InputError(f"{message} {advice}".strip()) from error
    except (errors.LocalEntryNotFoundError, httpx2.HTTPError) as error:
        message = (
            f"Cannot download the pretrained model {name}: the Hugging Face hub is unreachable or refused "
            "the request. Run this once with a network connection, or give a directory that holds the model."
        )
        raise InputError(f"{message} {advice}".strip()) from error
