"""Load a spaCy pipeline, validate its dependency labels, and parse texts with it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection
from functools import lru_cache
from importlib import metadata
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from kge_pyg.errors import InputError
from kge_pyg.files.atomic import PathLike
from relext.languages.tiger import TIGER_LABELS
from relext.options import DEFAULT_PIPELINE
from relext.parsing.document import Parse
from relext.parsing.passages import split_passages

if TYPE_CHECKING:
    from relext.parsing.runner import PipelineRunner

_UNUSED_COMPONENTS = ["senter", "textcat", "textcat_multilabel", "spancat", "entity_linker", "relext"]
_PARSE_FORMAT_VERSION = 2  # part of the cache key
_PASSAGE_BATCH_SIZE = 256
_MAX_VOCABULARY_STRINGS = 500_000


def is_pipeline_directory(name: PathLike) -> bool:
    return Path(name, "meta.json").is_file()


def get_pipeline_version(name: str) -> str:
    """Return a string that identifies the parses of the pipeline `name`, without loading it."""
    if is_pipeline_directory(name):
        # A pipeline that is retrained in place usually keeps its version number.
        files = sorted(path for path in Path(name).rglob("*") if path.is_file())
        modification_times = tuple((path, path.stat().st_mtime_ns) for path in files)
        release = f"a pipeline directory with the checksum {_compute_checksum(modification_times)}"
    else:
        try:
            release = f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError, ValueError:
            raise _create_missing_pipeline_error(name) from None
    return f"{release}, spaCy {metadata.version('spacy')}, parse format {_PARSE_FORMAT_VERSION}"


def get_pipeline_language(name: PathLike) -> str:
    """Return the language code of the pipeline `name`, such as "en", without loading it."""
    directory = Path(name)
    if not is_pipeline_directory(name) and str(name).isidentifier() and (package := find_spec(str(name))):
        directory = Path(package.origin or "").parent
    try:
        return json.loads((directory / "meta.json").read_bytes())["lang"]
    except OSError:
        raise _create_missing_pipeline_error(str(name)) from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The spaCy pipeline {name!r} cannot be loaded: invalid meta.json ({error!r})."
        ) from None


def _create_missing_pipeline_error(name: str) -> InputError:
    return InputError(
        f"The spaCy pipeline {name!r} is neither installed nor a pipeline directory. "
        f"Install it with: python -m spacy download {name}"
    )


@lru_cache(maxsize=1)
def _compute_checksum(modification_times: tuple[tuple[Path, int], ...]) -> str:
    """Hash only the contents, so that a copy on another machine has the same checksum."""
    digests = []
    for path, _ in modification_times:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _check_labels(labels: Collection[str], language: str, source: str) -> None:
    """Reject a parser whose labels are not spaCy's English or German scheme, or Universal Dependencies."""
    schemes = [TIGER_LABELS if language == "de" else {"nsubj", "prep", "pobj"}, {"nsubj", "case", "nmod"}]
    if not any(scheme <= set(labels) for scheme in schemes):
        problem = f"has the labels {', '.join(sorted(labels)[:8])}" if labels else "has no trained parser"
        raise InputError(
            f"{source} {problem}. relext needs a dependency parser with spaCy's English or German labels or "
            f"Universal Dependencies, such as that of {DEFAULT_PIPELINE}."
        )


@lru_cache(maxsize=1)
def load_pipeline(name: str) -> PipelineRunner:
    import spacy
    from spacy.tokenizer import Tokenizer

    from relext.parsing.runner import PipelineRunner

    try:
        nlp = spacy.load(name, exclude=_UNUSED_COMPONENTS)
    except (OSError, ValueError, ImportError, AttributeError) as error:
        raise InputError(f"The spaCy pipeline {name!r} cannot be loaded: {error}") from error
    parsers = [pipe for pipe in nlp.pipe_names if "token.dep" in nlp.get_pipe_meta(pipe).assigns]
    labels = {label for pipe in parsers for label in getattr(nlp.get_pipe(pipe), "labels", ())}
    _check_labels(labels, nlp.lang or "", f"The spaCy pipeline {name!r}")
    if nlp.lang == "de" and isinstance(nlp.tokenizer, Tokenizer):
        # The German tokenizer takes a year at the end of a sentence for an ordinal number.
        suffixes = [*(nlp.Defaults.suffixes or ()), r"(?<=[0-9]{4})\."]
        nlp.tokenizer.suffix_search = spacy.util.compile_suffix_regex(suffixes).search
    return PipelineRunner(nlp)


def parse_texts(pipeline: str, texts: list[str]) -> list[bytes | str]:
    """Return the serialized parse of each text, or the error message if a component fails on it."""
    runner = load_pipeline(pipeline)
    if len(runner.nlp.vocab.strings) > _MAX_VOCABULARY_STRINGS:
        # spaCy's string store only grows, so a long stream reloads the pipeline periodically.
        load_pipeline.cache_clear()
    parses = [Parse(text) for text in texts]
    passages = ((parse, passage) for parse in parses for passage in split_passages(parse.text))
    try:
        while batch := list(islice(passages, _PASSAGE_BATCH_SIZE)):
            for (parse, passage), doc in zip(
                batch, runner([passage.text for _, passage in batch]), strict=True
            ):
                parse.append_passage(doc, passage.offsets)
    except InputError, MemoryError:  # not caused by one text
        raise
    except Exception as error:  # a component may raise any type; isolate the text that causes it
        if len(texts) == 1:
            return [f"{type(error).__name__}: {error}"]
        return [parse_texts(pipeline, [text])[0] for text in texts]
    return [parse.to_bytes() for parse in parses]
