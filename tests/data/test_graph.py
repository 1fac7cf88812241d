import json
import subprocess
import sys

import pytest
import torch

from kge_pyg.data import KnowledgeGraph
from kge_pyg.errors import InputError

RING = "".join(f"e{n}\tr\te{(n + step) % 40}\n" for n in range(40) for step in (1, 2, 3))


def assert_graphs_equal(graph, other):
    assert (graph.entities, graph.relations, graph.targets) == (
        other.entities,
        other.relations,
        other.targets,
    )
    for split in ("train", "valid", "test"):
        assert torch.equal(graph.get_split(split), other.get_split(split))
        assert (graph.weights(split) is None and other.weights(split) is None) or torch.equal(
            graph.weights(split), other.weights(split)
        )


def create_typed_graph(name, **options):
    rows = [
        {
            "x_id": n,
            "x_type": "a",
            "x_name": f"N{n}",
            "type": "r",
            "y_id": (n + step) % 20,
            "y_type": "b",
            "weight": 1 / step,
        }
        for n in range(20)
        for step in (1, 2, 3)
    ]
    rows.append({"x_id": name, "type": name, "y_id": name})
    return KnowledgeGraph.from_rows(rows, target="r", **options)


@pytest.mark.parametrize("name", ["007", '"Heroes"', '"a""b"', "a\tb\nc", " a", "# a", '{"a"', "head", "```"])
def test_round_trips_written_splits(tmp_path, name):
    graph = create_typed_graph(name)
    graph.write_splits(tmp_path)
    assert len(graph.test) == 12
    assert_graphs_equal(KnowledgeGraph.read(tmp_path), graph)


def test_write_splits_removes_stale_files(tmp_path):
    create_typed_graph("a\tb").write_splits(tmp_path)
    unsplit = create_typed_graph("a", holdout=0)
    unsplit.write_splits(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["graph.json", "train.tsv"]
    assert_graphs_equal(KnowledgeGraph.read(tmp_path), unsplit)


def test_reads_facts_appended_to_written_splits(tmp_path):
    graph = create_typed_graph("a")
    with graph.write_splits(tmp_path)["train"].open("a") as file:
        file.write("new\tr\ta::0\t1\n")
    grown = KnowledgeGraph.read(tmp_path)
    assert (grown.entities.names, grown.entities.labels) == (
        [*graph.entities.names, "new"],
        [*graph.entities.labels, None],
    )


def test_write_splits_refuses_to_overwrite_user_files(write_file):
    path = write_file("kg/train.tsv", RING)
    with pytest.raises(InputError, match=r"already has train\.tsv"):
        KnowledgeGraph.read(path).write_splits(path.parent)
    assert path.read_text() == RING


def test_round_trips_stored_graph():
    graph = create_typed_graph("NA")
    arrays, document = graph.to_stored()
    assert_graphs_equal(KnowledgeGraph.from_stored(arrays, json.loads(json.dumps(document))), graph)


def test_keeps_unseen_test_entities(write_file, caplog):
    write_file("kg/wiki-Train.tsv", RING)
    write_file("kg/dev.csv", "head,relation,tail\ne0,r,e9\n")
    write_file("kg/test_negatives.txt", "e0\tr\te0\n")
    graph = KnowledgeGraph.read(write_file("kg/test.txt", "e0\tr\tunseen\ne0\tr\te8").parent)
    assert (len(graph.train), len(graph.valid), len(graph.test), graph.num_entities, graph.given_splits) == (
        120,
        1,
        2,
        41,
        True,
    )
    assert "1 of the 2 test triples have an entity unseen in training" in caplog.text


def test_holds_out_missing_validation_split(write_file):
    directory = write_file("kg/train.txt", RING).parent
    assert len(KnowledgeGraph.read(directory).test) == 6
    write_file("kg/test.txt", "e0\tr\te9\n")
    assert [len(KnowledgeGraph.read(directory).get_split(name)) for name in ("train", "valid", "test")] == [
        114,
        6,
        1,
    ]
    assert len(KnowledgeGraph.read(directory, holdout=0).train) == 120


def test_refuses_path_without_graph(write_file, tmp_path):
    with pytest.raises(InputError, match=r"does not exist.*FB15k-237"):
        KnowledgeGraph.read(tmp_path / "facts.csv")
    with pytest.raises(InputError, match="has no train file"):
        KnowledgeGraph.read(tmp_path)
    write_file("train.csv", RING), write_file("train.tsv", RING)
    with pytest.raises(InputError, match="several files for the train split"):
        KnowledgeGraph.read(tmp_path)


def test_converts_to_sparse_tensor_and_slices():
    graph = KnowledgeGraph.from_rows([("b", "r", "a", 0.5), ("a", "s", "b", 2), ("a", "r", "a", 1)])
    by_relation = [[[1, 0], [0.5, 0]], [[0, 2], [0, 0]]]
    assert graph.to_sparse_tensor().to_dense().transpose(0, 1).tolist() == by_relation
    assert [matrix.toarray().tolist() for matrix in graph.slices()] == by_relation
    assert [matrix.nnz for matrix in graph.slices("test")] == [0, 0]
    with pytest.raises(InputError, match="Unknown split 'dev'"):
        graph.slices("dev")


def test_defers_heavy_imports(write_file):
    script = (
        "import sys; from kge_pyg.data import KnowledgeGraph\n"
        "print(*{'polars', 'pyoxigraph', 'torch'} & set(sys.modules))\n"
        "from kge_pyg import graph_statistics\n"
        "graph_statistics(KnowledgeGraph.read(sys.argv[1]).to_frame())\n"
        "print(*{'pyoxigraph', 'torch', 'torch_geometric', 'sklearn'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script, write_file("f.tsv", RING)]).strip()
