"""The disk cache of compiled kernels."""

import importlib
import sys

import numba
import pytest

SOURCES = {
    "constants": "OFFSET = 1",
    "inner": "@jit()\ndef scale(x):\n    return 2 * x",
    "middle": "from .inner import scale\n@jit()\ndef forward(x):\n    return scale(x)",
    "outer": (
        "from .constants import OFFSET\nfrom .middle import forward\n"
        "@jit()\ndef compute(x):\n    return forward(x) + OFFSET"
    ),
}


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that writes the package with the given sources replaced, and imports it anew."""
    (tmp_path / "cached_kernels").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_kernel(**replacements):
        for name, source in (SOURCES | replacements).items():
            path = tmp_path / "cached_kernels" / f"{name}.py"
            path.write_text(f"from kge_pyg.ops.kernels import jit\n{source}\n")
        for name in [name for name in sys.modules if name.startswith("cached_kernels")]:
            del sys.modules[name]
        importlib.invalidate_caches()
        return importlib.import_module("cached_kernels.outer").compute

    return import_kernel


def test_kernel_is_cached_until_a_dependency_changes(import_kernel):
    assert import_kernel()(10) == 21
    unchanged = import_kernel()
    assert unchanged(10) == 21 and sum(unchanged.stats.cache_hits.values()) == 1
    assert import_kernel(inner=SOURCES["inner"].replace("2", "3"))(10) == 31
    assert import_kernel(constants="OFFSET = 5")(10) == 25


def test_kernel_runs_without_writable_cache_directory(import_kernel, tmp_path, monkeypatch):
    # A file in place of each directory blocks root too.
    (blocker := tmp_path / "cached_kernels" / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocker))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert import_kernel()(10) == 21
    assert not list(tmp_path.rglob("*.nbi"))
