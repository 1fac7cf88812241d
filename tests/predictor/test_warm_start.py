import numpy as np
import pytest
import torch

from kge_pyg import InputError, KnowledgeGraph, evaluate, fit, load


def test_warm_start_preserves_splits_and_quality(planted, planted_model, tmp_path):
    dropped_row, *rows = planted.to_frame().rows()
    rows += [("copy of e5", r, t) for h, r, t in rows if h == "e5"] + [
        (f"e{n}", "new", "e0") for n in range(9)
    ]
    graph = KnowledgeGraph.from_rows(rows, holdout=0.2, seed=5)
    planted_model.save(tmp_path)
    model = fit(graph, start=tmp_path, out=tmp_path)
    for split in ("train", "valid", "test"):
        old, new = (set(kg.to_frame(kg.get_split(split)).rows()) for kg in (planted, model.graph))
        assert len(old - new) == (split == "train") and len(new - old) < 25
    assert model.settings.dim == 32 and evaluate(model)["mrr"] > evaluate(planted_model)["mrr"] - 0.06
    assert int(model.similar("copy of e5", top=1)["name"][0][1:]) // 5 == 1

    for descendant in (load(tmp_path), fit(graph, start=model, epochs=0.1)):
        with pytest.raises(InputError, match="started from"):
            evaluate(descendant, [dropped_row])


def test_new_reverse_triple_joins_split_of_original():
    pairs = np.random.default_rng(0).integers(40, size=(200, 2))
    rows = [(f"e{a}", "likes", f"e{b}") for a, b in pairs if a < b]
    source = fit(rows, "complex", holdout=0.3, dim=4, epochs=1)
    symmetric_graph = KnowledgeGraph.from_rows(rows + [row[::-1] for row in rows], holdout=0.3, seed=3)
    assert evaluate(fit(symmetric_graph, start=source))["leak_share"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"scorer": "hole"},
        {"scorer": "tucker"},
        {"encoder": "sage", "inputs": "learned+structure"},
        {"encoder": "path"},
    ],
    ids=str,
)
def test_weights_are_copied_by_name(planted, options):
    source = fit(planted, dim=8, epochs=0.5, batch_size=64, **options)
    rows = [*planted.to_frame().rows(), ("a", "a new relation", "b"), ("a", "r0", "b")]
    zero_rates = {"shared_lr": 0} | ({} if source.encoder == "path" else {"lr": 1e-12, "relation_lr": 0})
    model = fit(rows, start=source, epochs=0.01, **zero_rates)
    with torch.no_grad():
        actual = model.predictor(*model.graph.translate_triples(planted, planted.test).T)
        torch.testing.assert_close(actual, source.predictor(*planted.test.T), atol=1e-4, rtol=0)


def test_incompatible_start_model_raises(planted, planted_model):
    with pytest.raises(InputError, match="32 wide, not 8"):
        fit(planted, start=planted_model, dim=8)
    with pytest.raises(InputError, match="complex, not transe"):
        fit(planted, "transe", start=planted_model)
    with pytest.raises(InputError, match="knows no entity"):
        fit([("x", "r0", "y")], start=planted_model)
    with pytest.raises(InputError, match="trained without features"):
        fit(planted, start=planted_model, features=torch.eye(60))


def test_ensemble_without_validation_split_inherits_weights():
    rows = [(f"e{i % 13}", f"r{i % 2}", f"e{i % 11}") for i in range(70)]
    source = fit(rows, "distmult", encoder="path", preset="fast", dim=4, layers=1, epochs=0.1, refit=True)
    model = fit(rows, start=source)
    assert model.validation is None and torch.equal(model.predictor.weights, source.predictor.weights)
