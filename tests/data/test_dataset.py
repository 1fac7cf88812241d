"""Datasets, with downloads from a local test server."""

import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from torch_geometric.data import InMemoryDataset

from kge_pyg.data import AddInverseEdges, KnowledgeGraph, KnowledgeGraphDataset
from kge_pyg.data.readers.benchmarks import BENCHMARKS
from kge_pyg.errors import InputError


@pytest.fixture
def mirror_directory(tmp_path, monkeypatch):
    """Serve a directory as the download host."""
    directory = tmp_path / "served"
    directory.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("KGE_PYG_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("KGE_PYG_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


@pytest.fixture
def archive(mirror_directory, tmp_path, monkeypatch):
    path = mirror_directory / "toy.tar.gz"
    with tarfile.open(path, "w:gz") as members:
        for name, facts in {"train": "a\tr\tb\nb\tr\tc\n", "valid": "c\tr\ta\n", "test": "a\ts\tc\n"}.items():
            (tmp_path / name).write_text(facts)
            members.add(tmp_path / name, f"{name}.txt")
    monkeypatch.setitem(BENCHMARKS, "Toy-1", {path.name: hashlib.sha256(path.read_bytes()).hexdigest()})
    return path


def test_benchmark_is_downloaded_once_and_keeps_names(archive, tmp_path):
    dataset = KnowledgeGraphDataset("toy_1", tmp_path / "root")
    archive.unlink()
    assert isinstance(dataset, InMemoryDataset)
    assert (len(dataset), dataset.num_relations, dataset.graph.entities.names) == (1, 2, ["a", "b", "c"])
    assert dataset[0].edge_index.tolist() == [[0, 1], [1, 2]]
    assert KnowledgeGraphDataset("Toy-1", tmp_path / "root", split="test")[0].edge_type.tolist() == [1]


@pytest.mark.parametrize("name", ["toy.tar.gz", "train.txt"])
def test_truncated_cache_file_is_replaced(archive, tmp_path, name):
    KnowledgeGraph.read("toy-1")
    cached = tmp_path / "cache" / "Toy-1" / name
    content = cached.read_bytes()
    cached.write_bytes(content[:6])
    assert len(KnowledgeGraph.read("toy-1").train) == 2
    assert cached.read_bytes() == content


def test_failed_download_is_refused_and_leaves_no_file(archive, tmp_path):
    archive.write_bytes(archive.read_bytes()[:-5])
    with pytest.raises(InputError, match="does not match its checksum"):
        KnowledgeGraph.read("toy-1")
    archive.unlink()
    with pytest.raises(InputError, match="Could not download Toy-1"):
        KnowledgeGraph.read("toy-1")
    assert not list((tmp_path / "cache" / "Toy-1").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("FB15k-237", (272_115, 17_535, 20_466)),
        ("WN18RR", (86_835, 3_034, 3_134)),
        ("UMLS", (5_216, 652, 661)),
        ("CoDEx-S", (32_888, 1_827, 1_828)),
    ],
)
def test_published_files_match_checksums(mirror_directory, shared_data, name, sizes):
    for remote_path in BENCHMARKS[name]:
        link = mirror_directory / remote_path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shared_data / ("codex-s" if name == "CoDEx-S" else "archives") / link.name)
    graph = KnowledgeGraph.read(name)
    assert (len(graph.train), len(graph.valid), len(graph.test)) == sizes


@pytest.mark.parametrize("format_mirror", [str, Path.as_uri])
def test_mirror_can_be_directory(archive, monkeypatch, format_mirror):
    monkeypatch.setenv("KGE_PYG_MIRROR", format_mirror(archive.parent))
    assert KnowledgeGraph.read("toy-1").entities.names == ["a", "b", "c"]


@pytest.mark.parametrize(("name", "message"), [(".", "has no file toy.tar.gz"), ("x", "neither a directory")])
def test_invalid_mirror_error_names_cause(archive, tmp_path, monkeypatch, name, message):
    monkeypatch.setenv("KGE_PYG_MIRROR", str(tmp_path / name))
    with pytest.raises(InputError, match=message):
        KnowledgeGraph.read("toy-1")


def test_dataset_rereads_changed_file(tmp_path):
    path = tmp_path / "facts.csv"
    path.write_text("a,r,b\n")
    assert KnowledgeGraphDataset(path)[0].num_edges == 1
    path.write_text("a,r,b\nb,s,c\n")
    assert KnowledgeGraphDataset(path, transform=AddInverseEdges())[0].edge_type.tolist() == [0, 1, 2, 3]


def test_dataset_accepts_rows_and_reading_options():
    dataset = KnowledgeGraphDataset([("a", "r", "b"), ("b", "s", "c")], drop_relations="s")
    assert (dataset.num_relations, dataset[0].edge_index.tolist()) == (1, [[0], [1]])
