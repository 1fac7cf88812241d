import pickle
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils.extmath import randomized_range_finder
from torch_geometric.data import Data, HeteroData

from kge_pyg import InputError, embed
from kge_pyg.data import Vectors
from kge_pyg.embedding import METHODS, SVD, MetaPath2Vec, Struc2Vec, UltimateWalk, convert_to_network
from kge_pyg.embedding.base import normalize_rows
from kge_pyg.embedding.metapath2vec import build_step_matrices, infer_node_types
from kge_pyg.embedding.struc2vec import compute_degree_features
from kge_pyg.embedding.svd import find_range_basis

GROUPS = np.arange(60) // 20
FAST_SETTINGS = {
    "svd": {"directed": False},
    "metapath2vec": {"metapath": ["0", "0"], "walks_per_node": 40},
    **{name: {"walks_per_node": 40} for name in ("deepwalk", "node2vec", "struc2vec")},
    **{name: {"steps": 30} for name in ("autoencoder", "gcn", "graphsage")},
}
PAPERS = [
    *((f"paper{n}", "written_by", f"author{n % 8}") for n in range(32)),
    *((f"paper{n}", "published_in", f"venue{n % 2}") for n in range(32)),
]


@pytest.fixture(scope="module")
def communities():
    """Three groups of 20 nodes, and an isolated last node."""
    probabilities = np.where(GROUPS[:, None] == GROUPS, 0.6, 0.02)
    return sparse.csr_array(
        np.pad(np.triu(np.random.default_rng(0).random((60, 60)) < probabilities, 1), (0, 1))
    )


def compute_neighbor_accuracy(values, groups):
    """Return the fraction of rows whose nearest other row is in the same group."""
    unit_vectors = values / np.linalg.norm(values, axis=1, keepdims=True)
    return np.mean(
        groups[(unit_vectors @ unit_vectors.T - 9 * np.eye(len(unit_vectors))).argmax(axis=1)] == groups
    )


@pytest.mark.parametrize("method", METHODS)
def test_method_satisfies_estimator_contract(method, communities):
    state = torch.get_rng_state()
    fitted = embed(communities, method, dim=7, seed=1, **FAST_SETTINGS.get(method, {}))
    assert fitted.embedding_.shape == (61, 7) and fitted.embedding_.dtype == np.float32
    assert not fitted.embedding_[60].any() and fitted.embedding_[:60].any(axis=1).all()
    assert method == "struc2vec" or compute_neighbor_accuracy(fitted.embedding_[:60], GROUPS) > 0.95
    assert np.array_equal(clone(fitted).fit_transform(communities), fitted.embedding_)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).transform([3, 1]), fitted.embedding_[[3, 1]])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "edges", [[[0], [1]], [[0, 1], [0, 1]], [[0, 1, 2], [1, 2, 0]]], ids=["edge", "loops", "ring"]
)
@pytest.mark.parametrize("directed", [False, True])
def test_method_embeds_minimal_graphs(method, edges, directed):
    settings = {"steps": 2} if "steps" in FAST_SETTINGS.get(method, {}) else FAST_SETTINGS.get(method, {})
    is_nonzero = embed(
        torch.tensor(edges), method, dim=2, **(settings | {"directed": directed})
    ).embedding_.any(axis=1)
    assert is_nonzero[0] if method == "svd" else is_nonzero.all()


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"struc2vec", "gcn", "graphsage"}))
def test_method_recovers_groups_from_edge_weights(method):
    weights = np.where(GROUPS[:, None] == GROUPS, 30.0, 1.0) - 30 * np.eye(60)
    assert (
        compute_neighbor_accuracy(
            embed(weights, method, dim=3, **FAST_SETTINGS.get(method, {})).embedding_, GROUPS
        )
        > 0.95
    )


def test_estimator_runs_in_sklearn_pipeline(communities):
    pipeline = make_pipeline(SVD(directed=False), KMeans(3, n_init=5, random_state=0)).set_params(svd__dim=3)
    actual = clone(pipeline).fit_predict(communities[:60, :60])
    assert len(set(zip(actual, GROUPS, strict=True))) == 3
    with pytest.raises(NotFittedError):
        SVD().transform(["0"])


def test_svd_matches_known_singular_values():
    matrix = np.array([[n, n, n, 0, 0] for n in (1, 2, 1, 5)] + [[0, 0, 0, n, n] for n in (2, 3, 1)])
    svd = SVD(dim=2).fit(matrix)
    assert svd.singular_values_.round(2).tolist() == [9.64, 5.29]
    assert svd.reconstruct(1, 3) == pytest.approx(0, abs=1e-6)
    assert np.allclose(svd.row_vectors_.values @ svd.column_vectors_.values.T, matrix, atol=1e-5)
    assert SVD().fit(matrix).vectors_.dim == 5
    assert SVD().fit(matrix[:5]).reconstruct(0, 3) == pytest.approx(
        0, abs=1e-6
    )  # Square, but not symmetrised.
    with pytest.raises(InputError, match=r"7 x 5\. Use dim=5"):
        SVD(dim=6).fit(matrix)


def test_randomized_svd_recovers_planted_values():
    values = np.concatenate([[9.0, -7, 5], np.linspace(1, 0, 1200)])
    assert np.allclose(SVD(dim=3).fit(sparse.diags_array(values)).singular_values_, [9, 7, 5], atol=1e-3)


def test_bipartite_svd_separates_equal_names():
    ratings = [(1, 1, 5), (1, 2, -1.5), (2, 1, 3)]
    svd = SVD(bipartite=True).fit(ratings)
    assert svd.vectors_.names == ["row::1", "row::2", "column::1", "column::2"]
    assert [svd.reconstruct(row, column) for row, column, _ in ratings] == pytest.approx([5, -1.5, 3])


def test_ultimatewalk_matches_dense_formula():
    groups = np.arange(600) // 150
    adjacency = np.random.default_rng(0).random((600, 600)) < np.where(groups[:, None] == groups, 0.1, 0.003)
    adjacency = np.maximum(adjacency, adjacency.T)
    steps = adjacency / adjacency.sum(axis=1, keepdims=True)
    summed = steps + steps @ steps
    left, values, _ = np.linalg.svd(np.log1p(summed / summed.mean(axis=0)))
    expected, actual = (
        normalize_rows(left[:, :4] * values[:4] ** 0.5),
        UltimateWalk(dim=4, window=2).fit_transform(adjacency),
    )
    assert np.abs(actual @ actual.T - expected @ expected.T).max() < 0.2  # of 9
    assert compute_neighbor_accuracy(UltimateWalk(dim=4, regions=40).fit_transform(adjacency), groups) > 0.95


def test_ultimatewalk_discards_rounding_errors():
    ring = UltimateWalk(dim=3, window=3, directed=True).fit_transform([(0, 1), (1, 2), (2, 0)])
    assert np.allclose(np.abs(ring), [[3, 0, 0]] * 3)  # Every walk visits every node once.


def test_struc2vec_matches_roles_across_components():
    graph = nx.disjoint_union_all(
        [nx.star_graph(size) for size in (8, 9, 10, 11)] + [nx.complete_graph(n) for n in (4, 5)]
    )
    roles = np.array([min(degree, 2) + (degree > 5) for _, degree in graph.degree])
    assert compute_neighbor_accuracy(Struc2Vec(dim=8).fit_transform(graph), roles) == 1


def test_degree_features_match_star_graph():
    degrees, first_hop = compute_degree_features(
        convert_to_network(nx.star_graph(3)).adjacency, layer_count=2
    )
    assert np.allclose(degrees[:2, 0], np.log([4, 2]))
    assert np.allclose(first_hop[:2], np.log([[4, 2, 2, 2, 2], [2, 4, 4, 4, 4]]), atol=0.03)


def test_metapath_steps_follow_node_types():
    network = convert_to_network(PAPERS)
    relations = [
        network.relations.index(name) for name in ("written_by", "published_in", "published_in", "written_by")
    ]
    node_types, initials = (
        infer_node_types(network, relations),
        np.array([name[0] for name in network.nodes.names]),
    )
    assert len(set(zip(node_types, initials, strict=True))) == len(set(node_types)) == 3
    steps = [step.nonzero() for step in build_step_matrices(network, relations, node_types)]
    type_pairs = [
        set(map("".join, zip(initials[heads], initials[tails], strict=True))) for heads, tails in steps
    ]
    assert type_pairs == [{"ap"}, {"pv"}, {"vp"}, {"pa"}]


def test_metapath2vec_embeds_only_metapath_nodes():
    fitted = MetaPath2Vec(dim=4, metapath="written_by, published_in, published_in, written_by").fit(PAPERS)
    assert (
        compute_neighbor_accuracy(fitted.transform([f"author{n}" for n in range(8)]), np.arange(8) % 2) == 1
    )
    assert not MetaPath2Vec(dim=4, metapath="written_by,written_by").fit(PAPERS).vectors_["venue0"].any()


@pytest.mark.parametrize(
    ("metapath", "message"),
    [
        ("written_by,published_in", "is not a cycle.*written_by,published_in,published_in,written_by"),
        ("written_by", "is not a cycle"),
        ("writen_by,written_by", "Unknown relation 'writen_by'.*written_by"),
        (None, "needs 'metapath'.*published_in"),
    ],
)
def test_invalid_metapath_raises(metapath, message):
    with pytest.raises(InputError, match=message):
        MetaPath2Vec(metapath=metapath).fit(PAPERS)


def test_metapath_accepts_pyg_edge_types():
    data, forward_type, backward_type = HeteroData(), ("user", "to", "item"), ("item", "to", "user")
    data[forward_type].edge_index, data[backward_type].edge_index = (
        torch.tensor([[0, 1], [0, 0]]),
        torch.tensor([[0, 0], [0, 1]]),
    )
    data["user", "blocks", "user"].edge_index = torch.zeros(2, 0, dtype=torch.long)
    assert MetaPath2Vec(dim=4, metapath=[forward_type, backward_type]).fit(data).vectors_.names == [
        "user::0",
        "user::1",
        "item::0",
    ]
    with pytest.raises(InputError, match="'blocks' has no edges"):
        MetaPath2Vec(metapath=[forward_type, backward_type, "blocks"]).fit(data)


def test_gnn_reads_features_by_name_or_from_x(communities):
    x, edge_index = torch.randn(61, 5), torch.tensor(np.stack(communities.nonzero())).long()
    from_x = embed(Data(x=x, edge_index=edge_index), "gcn", dim=4, steps=3).embedding_
    shuffled = Vectors(range(60, -1, -1), x.flip(0))
    assert np.array_equal(from_x, embed(communities, "gcn", dim=4, steps=3, features=shuffled).embedding_)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("word2vec", {}, "one of svd, deepwalk"),
        ("deepwalk", {"p": 2}, "'p' does not apply to the method deepwalk"),
        ("node2vec", {"p": 0}, "'p'"),
        ("node2vec", {"walk_length": 1}, "'walk_length'"),
        ("node2vec", {"lr": float("nan")}, "'lr'"),
        ("svd", {"seed": 2**63}, "'seed'"),
        ("line", {"column_out": "columns.tsv"}, "requires method='svd'"),
        ("line", {"dim": 1}, "dim=2"),
        ("ultimatewalk", {"dim": 62}, "61 nodes"),
        ("autoencoder", {"dim": 62}, "dim=61"),
        ("node2vec", {"walk_lenght": 5}, "Did you mean 'walk_length'"),
        ("node2vec", {"walk_length": 10**9}, "40,000,000,000 steps per node"),
        ("deepwalk", {"walks_per_node": 10**9}, "16,000,000,000 steps per node"),
        ("line", {"samples_per_node": 10**9}, "steps per node"),
        ("ultimatewalk", {"window": 10**9}, "at most"),
        ("node2vec", {"walks_per_node": 1, "walk_length": 10**6, "window": 10**6}, "of memory"),
        ("gcn", {"layers": 10**9}, "of memory"),
        ("node2vec", {"dim": 10**10}, "needs about .* of memory"),
        ("node2vec", {"dim": 100_001}, "needs about .* of memory"),
        ("svd", {"columns": "1,2"}, "'columns' does not apply"),
    ],
)
def test_invalid_setting_raises(communities, method, settings, message):
    with pytest.raises(InputError, match=message):
        embed(communities, method, **settings)


@pytest.mark.parametrize("method", METHODS)
def test_method_checks_free_memory(method, communities, monkeypatch):
    monkeypatch.setattr("kge_pyg.memory.get_free_memory", lambda: 100_000)
    with pytest.raises(InputError, match=r"Embedding 61 nodes .* dim=60 needs about"):
        embed(communities, method, dim=60, **FAST_SETTINGS.get(method, {}))


def test_range_basis_matches_sklearn():
    matrix = sparse.random_array((80, 60), density=0.2, rng=0, dtype=np.float32).tocsr()
    rng = np.random.RandomState(np.random.MT19937(5))
    expected = randomized_range_finder(
        matrix, size=6, n_iter=7, power_iteration_normalizer="LU", random_state=rng
    )
    assert np.allclose(find_range_basis(matrix, 6, seed=5), expected, atol=1e-4)


@pytest.mark.parametrize("ids", [range(12), range(1, 13), [0, 1, 2, 5, 10, 11, 20, 21, 22, 23, 30, 100]])
def test_integer_pairs_give_row_per_node_id(ids):
    pairs = [(ids[first], ids[second]) for first, second in nx.gnm_random_graph(12, 30, seed=1).edges]
    actual, expected = (SVD(dim=3).fit_transform(graph) for graph in (pairs, torch.tensor(pairs).T))
    assert actual.shape == (max(ids) + 1, 3) and np.allclose(actual, expected, atol=1e-5)


def test_integer_ids_of_table_are_sorted_numerically(tmp_path):
    (tmp_path / "edges.txt").write_text("10 2\n2 9\n9 10\n9 100\n")
    estimator = SVD(dim=2).fit(tmp_path / "edges.txt")
    assert estimator.vectors_.names == estimator.row_vectors_.names == ["2", "9", "10", "100"]
    assert SVD().fit([(10**12, 5), (5, 40)]).vectors_.names == ["5", "40", str(10**12)]
    assert SVD(bipartite=True).fit([(10, 2), (2, 10)]).vectors_.names[:3] == [
        "row::2",
        "row::10",
        "column::2",
    ]


def test_svd_imports_neither_torch_nor_sklearn():
    code = "import sys, kge_pyg; kge_pyg.embed([(0, 1)], 'svd'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sklearn", "matplotlib"} & set(imported)
