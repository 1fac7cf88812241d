import resource
from types import SimpleNamespace

import psutil
import pytest

from kge_pyg import InputError, memory
from kge_pyg.memory import get_free_memory, require_memory

MB = 10**6
HOST_FREE_BYTES = 64_000 * MB
V1_UNLIMITED = 9223372036854771712

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="cgroups and process limits are read on Linux")


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Return a function that installs a mock of /proc/self/cgroup and of the files under /sys/fs/cgroup."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_FREE_BYTES))
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    def write_files(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


def test_v1_limit_excludes_page_cache_from_usage(mock_cgroups):
    files = {
        "memory/memory.limit_in_bytes": V1_UNLIMITED,
        "memory/job/memory.limit_in_bytes": 900 * MB,
        "memory/job/memory.usage_in_bytes": 800 * MB,
        "memory/job/memory.stat": f"cache 1\ntotal_active_file {100 * MB}\ntotal_inactive_file {400 * MB}",
    }
    mock_cgroups("5:cpu,cpuacct:/other\n4:memory:/job\n0::/", files)
    assert get_free_memory() == 600 * MB


def test_v1_limit_at_container_mount_root_is_used(mock_cgroups):
    files = {"memory/memory.limit_in_bytes": 500 * MB, "memory/memory.usage_in_bytes": 100 * MB}
    mock_cgroups("4:hugetlb,memory:/docker/0123abc", files)
    assert get_free_memory() == 400 * MB


@pytest.mark.parametrize(("leaf_limit", "expected"), [("max", 300 * MB), (250 * MB, 200 * MB)])
def test_nested_v2_groups_give_smallest_headroom(mock_cgroups, leaf_limit, expected):
    files = {
        "user.slice/memory.max": 1000 * MB,
        "user.slice/memory.current": 700 * MB,
        "user.slice/job:1.scope/memory.max": leaf_limit,
        "user.slice/job:1.scope/memory.current": 50 * MB,
    }
    mock_cgroups("0::/user.slice/job:1.scope", files)
    assert get_free_memory() == expected


def test_usage_above_limit_gives_zero(mock_cgroups):
    mock_cgroups("0::/", {"memory.max": 10 * MB, "memory.current": 11 * MB})
    assert get_free_memory() == 0


def test_host_memory_is_used_without_limits(mock_cgroups):
    assert get_free_memory() == HOST_FREE_BYTES
    mock_cgroups("0::/", {"memory.max": "max", "memory.current": 11 * MB})
    assert get_free_memory() == HOST_FREE_BYTES


@pytest.mark.parametrize(("limit", "field"), [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")])
def test_resource_limit_bounds_free_memory(mock_cgroups, limit, field):
    original_limits, used_bytes = resource.getrlimit(limit), getattr(psutil.Process().memory_info(), field)
    resource.setrlimit(limit, (used_bytes + 500 * MB, original_limits[1]))
    try:
        free_bytes = get_free_memory()
    finally:
        resource.setrlimit(limit, original_limits)
    assert free_bytes == pytest.approx(500 * MB, rel=0.1)


def test_require_memory_reports_estimate_free_memory_and_advice(mock_cgroups):
    mock_cgroups("0::/", {"memory.max": 700 * MB, "memory.current": 0})
    require_memory(700 * MB, "Sampling", "Decrease walk_length.")
    with pytest.raises(InputError) as error:
        require_memory(12_340 * MB, "Sampling", "Decrease walk_length.")
    expected = "Sampling needs about 12.3 GB of memory, but 700.0 MB is free. Decrease walk_length."
    assert str(error.value) == expected
