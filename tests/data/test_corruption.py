import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from kge_pyg import InputError, KnowledgeGraph
from kge_pyg.data import AddBackNoisyTriples, AddInverseEdges, CorruptTriples, RemoveRelations, RemoveTriples
from kge_pyg.data.corruption import corrupt_within_relation, sample_synthetic_negatives

TRANSFORMS = [
    lambda seed: RemoveTriples(0.5, seed),
    lambda seed: RemoveRelations(0.5, seed),
    lambda seed: CorruptTriples(0.5, seed),
    lambda seed: AddBackNoisyTriples(0.25, 0.5, 0.4, seed),
]


@pytest.fixture(scope="module")
def data():
    """Ten relations over 40 entities, with a weight that identifies each fact's head."""
    cells = np.random.default_rng(0).integers([40, 10, 40], size=(1200, 3))
    return KnowledgeGraph.from_rows([(f"e{h:02}", f"r{r}", f"e{t:02}", h + 1) for h, r, t in cells]).to_data()


def get_triples(data, prefix="edge"):
    heads, tails = data[f"{prefix}_index"].tolist()
    return list(zip(heads, data[f"{prefix}_type"].tolist(), tails, strict=True))


@pytest.mark.parametrize("create_transform", TRANSFORMS)
def test_transform_is_deterministic_and_pure(data, create_transform):
    before = get_triples(data)
    first, again, other = (create_transform(seed)(data) for seed in (1, 1, 2))
    assert get_triples(first) == get_triples(again) == get_triples(first, "train_edge") != get_triples(other)
    assert get_triples(data) == before
    assert len(first.edge_weight) == len(first.train_edge_weight) == first.num_edges


def test_removal_keeps_every_entity_and_relation(data):
    half, minimal = RemoveTriples(0.5)(data), RemoveTriples(1)(data)
    assert half.num_edges == round(data.num_edges / 2)
    assert set(get_triples(minimal)) < set(get_triples(half)) < set(get_triples(data))
    assert (len(minimal.edge_index.unique()), len(minimal.edge_type.unique())) == (40, 10)
    assert minimal.num_edges <= 50
    assert torch.equal(half.edge_weight, half.edge_index[0] + 1.0)


def test_removes_relations_from_every_split(data):
    stable = RemoveRelations(0.5)(data)
    kept = set(stable.edge_type.tolist())
    assert len(kept) == 5
    for prefix in ("train_edge", "valid_edge", "test_edge"):
        assert get_triples(stable, prefix) == [
            triple for triple in get_triples(data, prefix) if triple[1] in kept
        ]


def test_corruption_changes_one_part_and_avoids_facts(data):
    noisy = CorruptTriples(0.3)(data)
    changes = np.array(get_triples(noisy)) != np.array(get_triples(data))
    facts = {
        triple for prefix in ("train_edge", "valid_edge", "test_edge") for triple in get_triples(data, prefix)
    }
    assert (
        changes.sum()
        == changes.any(axis=1).sum()
        == len(set(get_triples(noisy)) - facts)
        == round(0.3 * data.num_edges)
    )
    assert changes.sum(axis=0).min() > 70
    assert all(
        get_triples(noisy, prefix) == get_triples(data, prefix) for prefix in ("valid_edge", "test_edge")
    )


def test_add_back_extends_sparse_graph(data):
    mixed, count = set(get_triples(AddBackNoisyTriples(0.25, 0.5, 0.4)(data))), data.num_edges
    assert set(get_triples(RemoveTriples(0.75)(data))) < mixed
    assert len(mixed) == round(0.75 * count)
    assert len(mixed - set(get_triples(data))) == pytest.approx(0.2 * count, abs=1)


def test_preserves_edges_outside_train_mask(data):
    is_training = torch.arange(data.num_edges) % 4 > 0
    masked = Data(
        edge_index=data.edge_index,
        edge_type=data.edge_type,
        num_nodes=40,
        train_mask=is_training,
        test_mask=~is_training,
    )
    result = AddBackNoisyTriples(0.2, 0.3, 1)(masked)
    assert torch.equal(result.edge_index[:, result.test_mask], data.edge_index[:, ~is_training])
    assert int(result.train_mask.sum()) == round(int(is_training.sum()) / 2)


def test_corruption_commutes_with_inverse_edges(data):
    steps = [AddInverseEdges(), CorruptTriples(0.5)]
    assert get_triples(Compose(steps)(data)) == get_triples(Compose(steps[::-1])(data))


def test_refuses_infeasible_corruption(data):
    full = Data(edge_index=torch.cartesian_prod(torch.arange(3), torch.arange(3)).T, num_nodes=3)
    with pytest.raises(InputError, match="too dense"):
        CorruptTriples(0.5)(full)
    with pytest.raises(InputError, match="fraction from 0 to 1"):
        RemoveTriples(50)
    with pytest.raises(InputError, match="sum to at most 1"):
        AddBackNoisyTriples(0.5, 0.75, 0)
    with pytest.raises(InputError, match="needs a Data"):
        RemoveTriples(0.5)(KnowledgeGraph.from_pyg(data).to_hetero_data())


@pytest.fixture(scope="module")
def typed_facts():
    """Relation r joins the entities 20r to 20r + 9 to the next ten."""
    cells = np.unique(np.random.default_rng(0).integers([10, 3, 10], size=(100, 3)), axis=0)
    return cells + cells[:, [1]] * [20, 0, 20] + [0, 0, 10]


def test_corrupts_within_relation(typed_facts):
    negatives = corrupt_within_relation(typed_facts[:40], typed_facts, 3, np.random.default_rng(0))
    assert ((negatives != typed_facts[:40]).sum(axis=1) == 1).all()
    assert not set(map(tuple, negatives)) & set(map(tuple, typed_facts))
    assert (negatives[:, ::2] // 10 == typed_facts[:40, ::2] // 10).all()
    assert not len(corrupt_within_relation(typed_facts[:1], typed_facts[:1], 3, np.random.default_rng(0)))


def test_samples_synthetic_negatives_near_facts(typed_facts):
    negatives, sources = sample_synthetic_negatives(
        typed_facts[:20], typed_facts, 60, 300, np.random.default_rng(0)
    )
    facts = set(map(tuple, typed_facts))
    assert len(set(map(tuple, negatives)) - facts) == len(negatives) > 100
    for negative, source in zip(negatives, sources, strict=True):
        assert tuple(source) in facts and (
            (negative != source).sum() == 1 or (negative == source[::-1]).all()
        )
