import io
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch_geometric.data import Data, HeteroData

from kge_pyg import InputError, KnowledgeGraph, evaluate, nn
from kge_pyg.cli import main


@pytest.fixture
def evaluate_line():
    """Nodes on a line, where (h, t) scores x[h] * x[t]. Nodes 2 and 3 tie, and (1, 5) is a training edge."""
    z, decoder = torch.tensor([[0.0], [1], [2], [2], [3], [4]]), nn.DistMultDecoder(1, 1)
    torch.nn.init.ones_(decoder.rel_emb)
    train = Data(edge_index=torch.tensor([[1], [5]]), num_nodes=6)
    test = Data(edge_index=torch.tensor([[4, 1], [1, 2]]))
    return lambda **options: evaluate(z, (train, test), decoder=decoder, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"head_rank": [2, 5], "tail_rank": [5, 2.5]}),
        ({"filtered": False}, {"head_rank": [2, 5], "tail_rank": [5, 3.5]}),
        ({"side": "head"}, {"head_rank": [2, 5]}),
        ({"tail_candidates": torch.tensor([[0, 5, 5], [3, 5, 0]])}, {"tail_rank": [3, 2.5]}),
        ({"tail_candidates": np.array([[0, 5, 5], [3, 5, 0]]), "filtered": True}, {"tail_rank": [3, 1.5]}),
        ({"tail_candidates": torch.tensor([[1, -1], [4, 5]])}, {"tail_rank": [1.5, 3]}),
        ({"head_candidates": [["5"], ["0", "2", "3"]]}, {"head_rank": [2, 3]}),
        ({"head_candidates": [torch.tensor([5]), torch.tensor([0, 2, 3])]}, {"head_rank": [2, 3]}),
        ({"tail_candidates": [[0], [5]], "head_candidates": [1, 2]}, {"tail_rank": [2]}),
        ({"tail_candidates": [[0], [0]], "side": "both"}, {"head_rank": [2, 5], "tail_rank": [1, 1]}),
    ],
)
def test_ranks_have_worked_values(evaluate_line, options, expected):
    result = evaluate_line(hits=2, **options)
    assert result.ranks.drop("head", "relation", "tail").to_dict(as_series=False) == expected
    ranks = np.array(list(expected.values()))
    assert (result["mrr"], result["hits@2"]) == pytest.approx(((1 / ranks).mean(), (ranks <= 2).mean()))
    assert all(f"{side}s among" in result["protocol"] for side in (name[:4] for name in expected))


def test_negative_edges_have_worked_metrics(evaluate_line):
    # The true edges score 3 and 2, and the false ones 0, 2 and 8.
    result = evaluate_line(negatives=torch.tensor([[0, 1, 2], [1, 3, 5]]), hits=[2, 4])
    assert (result["auroc"], result["average_precision"]) == pytest.approx((3.5 / 6, 0.5))
    assert (result["pooled_hits@2"], result["pooled_hits@4"], result["negatives"]) == (0.5, 1, 3)
    assert result.scores["score"].to_list() == [3, 2, 0, 2, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tail_candidates": torch.zeros(3, 2).long()}, "each of the 2 triples .* got 3 rows"),
        ({"tail_candidates": torch.zeros(2, 2, 2).long()}, "matrix of integer ids"),
        ({"tail_candidates": np.zeros((2, 2))}, "matrix of integer ids"),
        ({"tail_candidates": torch.tensor([[0], [6]])}, "from 0 to 5"),
        ({"tail_candidates": torch.tensor([[0], [-1]])}, "Row 1 .* no negatives"),
        ({"tail_candidates": [["0"], ["seven"]]}, "seven"),
        ({"tail_candidates": [["0"], "1"]}, "row of names"),
        ({"tail_candidates": [[0], [1]], "side": "head"}, "does not rank"),
        ({"filtered": False, "k": 3}, "Recall and NDCG"),
        ({"hits": [5, 0]}, "'hits' to be a positive integer"),
        ({"negatives": torch.tensor([[1, 0, 5]])}, "all are known facts"),
        ({"negatives": torch.zeros(4, 4).long()}, r"triples \[n, 3\]"),
        ({"negatives": torch.zeros(0, 3).long()}, "2 true and 0 false"),
        ({"negatives": torch.tensor([[0, 1, 2]])}, "from 0 to 0"),
        ({"raw_scores": True}, "not given"),
        ({"out": "ranks.nt"}, "format of ranks.nt"),
    ],
)
def test_invalid_protocol_is_rejected(evaluate_line, options, message):
    with pytest.raises(InputError, match=message):
        evaluate_line(**options)


@pytest.mark.parametrize("name", ["planted_model", "reranked_model"])
def test_all_other_entities_as_negatives_give_the_full_ranking(name, request):
    model = request.getfixturevalue(name)
    test, count = model.graph.test, model.graph.num_entities
    negatives = (test[:, ::2].T[:, :, None] + torch.arange(1, count)) % count
    for filtered in (True, False):
        options = {"filtered": filtered, "baseline": True}
        result = evaluate(model, head_candidates=negatives[0], tail_candidates=negatives[1], **options)
        expected = evaluate(model, **options)
        assert result["mean_rank"] == pytest.approx(expected["mean_rank"], abs=0.05)
        assert result["popularity"] == expected["popularity"]


def test_negatives_follow_the_rows_of_a_table(planted, planted_model, tmp_path):
    order, negatives = torch.randperm(len(planted.test)), torch.randint(60, (len(planted.test), 9))
    expected = evaluate(planted_model, tail_candidates=negatives).ranks[order.numpy()]
    rows = planted.to_frame(planted.test[order])
    assert evaluate(planted_model, rows, tail_candidates=negatives[order]).ranks.equals(expected)
    planted.write_splits(tmp_path)
    for data in (tmp_path, planted.to_frame()):
        with pytest.raises(InputError, match="by position"):
            evaluate(planted_model, data, tail_candidates=negatives)


def test_ids_of_hetero_data_count_within_node_types():
    data, edge_type = HeteroData(), ("user", "rates", "movie")
    data["user"].num_nodes, data["movie"].num_nodes = 2, 3
    data[edge_type].edge_index = torch.tensor([[0], [0]])
    data[edge_type].edge_label_index = torch.tensor([[1], [1]])
    z = {"user": torch.tensor([[9.0], [1]]), "movie": torch.tensor([[1.0], [2], [3]])}
    torch.nn.init.ones_((decoder := nn.DistMultDecoder(1, 1)).rel_emb)
    options = {"tail_candidates": torch.tensor([[0, 2]]), "negatives": torch.tensor([[1, 0], [0, 2]])}
    result = evaluate(z, data, decoder=decoder, **options)
    assert (result["mean_rank"], result.scores["score"].to_list()) == (2, [2, 1, 27])


def test_command_measures_negatives_and_writes_ranks(planted, planted_model, tmp_path, capsys):
    planted_model.save(tmp_path / "model")
    true_rows = planted.to_frame(planted.test)
    false_rows = true_rows.with_columns(tail=pl.col("tail").reverse()).join(
        planted.to_frame(), on=true_rows.columns, how="anti"
    )
    rows = pl.concat([true_rows.with_columns(label=1), false_rows.with_columns(label=0)])
    rows.vstack(rows[-1].with_columns(head=pl.lit("new"))).write_csv(tmp_path / "labeled.csv")
    paths = ["--negatives", tmp_path / "labeled.csv", "--out", tmp_path / "ranks.csv"]
    with pytest.raises(SystemExit):
        main(
            [
                "evaluate",
                *map(str, [tmp_path / "model", *paths]),
                "--hits=50",
                "--side=tail",
                "--unfiltered",
                "--json",
            ]
        )
    output = capsys.readouterr()
    result, probabilities = json.loads(output.out), planted_model.classify(rows)["probability"]
    assert result["auroc"] == pytest.approx(roc_auc_score(rows["label"], probabilities))
    assert result["average_precision"] == pytest.approx(average_precision_score(rows["label"], probabilities))
    assert result["negatives"] == len(false_rows) and "unknown or ambiguous name" in output.err
    ranks = pl.read_csv(tmp_path / "ranks.csv")
    assert ranks.drop("tail_rank").equals(true_rows) and result["mrr"] == pytest.approx(
        (1 / ranks["tail_rank"]).mean()
    )

    raw = evaluate(planted_model, negatives=false_rows, raw_scores=True).scores
    assert raw["score"][: len(true_rows)].to_list() == pytest.approx(
        planted_model.predictor(*planted.test.T).tolist(), abs=1e-5
    )


def test_unknown_name_is_null_in_ranks(planted_model):
    ranks = evaluate(planted_model, [("e0", "r0", "e0"), ("new", "r0", "e1")]).ranks
    assert ranks.row(1) == (None, "r0", "e1", 30.5, 30.5) and ranks.row(0)[:3] == ("e0", "r0", "e0")


def test_refitted_model_refuses_other_protocols(planted_model):
    model = replace(planted_model, holdout_scores={"test": evaluate(planted_model)})
    for options in ({"side": "tail"}, {"filtered": False}, {"hits": 5}, {"negatives": [("e0", "r0", "e0")]}):
        with pytest.raises(InputError, match="refitted"):
            evaluate(model, **options)


def test_result_is_a_dict_that_displays_names_as_text(planted_model):
    graph = KnowledgeGraph.from_rows([(f"e{i % 23}", "<i>&", f"e{i % 19}") for i in range(200)])
    result = evaluate(nn.DistMult(23, 1, 4), graph, by_relation=True)
    html = result._repr_html_()
    assert "&lt;i&gt;&amp;" in html and "<i>" not in html and f"{result['mrr']:.4f}" in html
    torch.save(result, buffer := io.BytesIO())
    assert torch.load(io.BytesIO(buffer.getvalue())) == json.loads(json.dumps(result)) == result
