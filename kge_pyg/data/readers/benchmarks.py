"""Public benchmarks by name: downloaded once, and verified on every use."""

import os
import re
import shutil
import tarfile
from pathlib import Path

from kge_pyg.errors import InputError
from kge_pyg.files.atomic import compute_checksum, expand_path, write_atomically

_HOST = "https://raw.githubusercontent.com/"
_CONVE = "TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca/"
_CODEX = "tsafavi/codex/3132e426c2a6b643b70bad679905a3a6270be440/data/triples/codex-s/"
_SPLIT_FILES = ("train.txt", "valid.txt", "test.txt")

# The path of each file of a benchmark under the host, and its SHA-256.
BENCHMARKS = {
    "FB15k-237": {
        _CONVE + "FB15k-237.tar.gz": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"
    },
    "WN18RR": {_CONVE + "WN18RR.tar.gz": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"},
    "UMLS": {_CONVE + "umls.tar.gz": "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"},
    "CoDEx-S": {
        _CODEX + "train.txt": "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59",
        _CODEX + "valid.txt": "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c",
        _CODEX + "test.txt": "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1",
        _CODEX + "valid_negatives.txt": "c1d84860d6ee786419f1f118d0e9479c6614283b3e267afc158734389036901f",
        _CODEX + "test_negatives.txt": "d3fb32c41f3be26d09484ace571965806f1ade0ca712551b0de684c283cdbb22",
    },
}


def find_benchmark(name: str) -> str | None:
    """Return the benchmark that `name` refers to, ignoring case, hyphens, underscores and spaces.

    >>> find_benchmark("fb15k_237")
    'FB15k-237'
    """
    return next((known for known in BENCHMARKS if _normalize_name(known) == _normalize_name(name)), None)


def fetch_benchmark(name: str, cache: Path | None = None) -> Path:
    """Return the directory with the splits of a benchmark, after fetching any file that is not cached.

    `KGE_PYG_CACHE` overrides the default `cache`. `KGE_PYG_MIRROR` replaces the host by a URL or a directory.
    """
    import pooch

    directory = expand_path(cache or os.environ.get("KGE_PYG_CACHE") or pooch.os_cache("kge-pyg")) / name
    mirror = os.environ.get("KGE_PYG_MIRROR") or _HOST
    for remote_path, checksum in BENCHMARKS[name].items():
        file = directory / remote_path.rpartition("/")[2]
        if not file.is_file() or compute_checksum(file) != checksum:
            with write_atomically(file) as temporary_path:
                source = _fetch_file(mirror, remote_path, temporary_path, file)
                if compute_checksum(temporary_path) != checksum:
                    raise InputError(
                        f"{source} does not match its checksum, and is discarded. Try again, or use another "
                        "KGE_PYG_MIRROR."
                    )
        if file.name.endswith(".tar.gz"):
            _extract_splits(file)
    return directory


def _fetch_file(mirror: str, remote_path: str, destination: Path, cached_file: Path) -> str:
    """Copy or download one file to `destination`, and return where it came from."""
    import pooch

    if "://" in mirror and not mirror.startswith("file://"):
        url = f"{mirror.rstrip('/')}/{remote_path}"
        try:
            pooch.HTTPDownloader()(url, destination, None)
        except OSError as error:
            raise InputError(
                f"Could not download {cached_file.parent.name} from {url} ({type(error).__name__}). Check "
                f"the connection, or fetch the file another way and save it as {cached_file}."
            ) from error
        return url
    root = Path.from_uri(mirror) if mirror.startswith("file://") else expand_path(mirror)
    # A directory can have the layout of the host, that of the cache, or none.
    candidates = [
        root / remote_path,
        root / cached_file.parent.name / cached_file.name,
        root / cached_file.name,
    ]
    source = next(filter(Path.is_file, candidates), None)
    if source is None:
        problem = f"has no file {cached_file.name}" if root.is_dir() else "is neither a directory nor a URL"
        raise InputError(f"KGE_PYG_MIRROR={mirror} {problem}. Correct it, or unset it to download the file.")
    shutil.copyfile(source, destination)
    return str(source)


def _extract_splits(archive_path: Path) -> None:
    """Rewrite every split that differs from the verified archive."""
    with tarfile.open(archive_path) as archive:
        for member in archive:
            if member.name in _SPLIT_FILES and (stream := archive.extractfile(member)):
                content = stream.read()
                file = archive_path.with_name(member.name)
                if not file.is_file() or file.read_bytes() != content:
                    with write_atomically(file) as temporary_path:
                        temporary_path.write_bytes(content)


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
