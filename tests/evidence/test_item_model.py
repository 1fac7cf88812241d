import numpy as np
import pytest

from kge_pyg.evidence.item_model import fit_item_models, score_items

USER_COUNT, ITEM_COUNT = 80, 12


@pytest.fixture(scope="module")
def interactions():
    return (np.random.default_rng(0).random((USER_COUNT, ITEM_COUNT)) < 0.35).astype(float)


@pytest.fixture(scope="module")
def triples(interactions):
    users, items = interactions.nonzero()
    return np.column_stack([users, np.ones_like(users), USER_COUNT + items])


def test_weights_are_ridge_regressions_without_own_item(interactions, triples):
    model = fit_item_models(triples, [1])[2]
    weights, gram = model.weights.astype(float), interactions.T @ interactions
    assert model.items.tolist() == list(range(USER_COUNT, USER_COUNT + ITEM_COUNT))
    assert not weights.diagonal().any()
    # At the optimum, the gradient of the squared error is the penalty times the weights.
    penalty = ((gram - gram @ weights) * weights).sum() / (weights**2).sum()
    assert penalty > 1
    for item in range(ITEM_COUNT):
        others = np.arange(ITEM_COUNT) != item
        matrix = gram[others][:, others] + penalty * np.eye(ITEM_COUNT - 1)
        assert weights[others, item] == pytest.approx(np.linalg.solve(matrix, gram[others, item]), abs=2e-4)


def test_scores_sum_weights_of_known_items(triples):
    model = fit_item_models(triples, [1])[2]
    answers = np.array([USER_COUNT + 1, USER_COUNT + 4, 3, 10_000])  # The last two are no items.
    scores = score_items(model, np.array([0, 0, 0, 1]), answers, 2)
    expected = model.weights[[1, 4]].astype(float).sum(axis=0)
    expected[[1, 4]] = -np.inf
    assert scores[0] == pytest.approx(expected) and not scores[1].any()


def test_only_bipartite_relations_get_item_model(triples):
    within_users = triples % [USER_COUNT, 1, USER_COUNT]
    assert fit_item_models(np.vstack([triples, within_users]), ()).keys() == {2}
    assert fit_item_models(np.vstack([triples, within_users]), [0]) == {}
