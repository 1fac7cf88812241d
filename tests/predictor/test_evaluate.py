import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from kge_pyg import InputError, KnowledgeGraph, evaluate, fit, load, nn


def compute_oracle_mrr(score, test, facts, heads, tails):
    known, reciprocals = set(map(tuple, facts.tolist())), []
    for h, r, t in test.tolist():
        for candidates in ([(e, r, t) for e in heads], [(h, r, e) for e in tails]):
            scores = score(
                *torch.tensor([(h, r, t), *(triple for triple in candidates if triple not in known)]).T
            )
            reciprocals.append(1 / (1 + int((scores[1:] > scores[0]).sum())))
    return np.mean(reciprocals)


class CustomDistanceModel(torch_geometric.nn.KGEModel):
    def forward(self, head, relation, tail):
        return -(self.node_emb(head) * self.rel_emb(relation) - self.node_emb(tail)).norm(dim=-1)


@pytest.mark.parametrize(
    "model_class",
    [
        *(getattr(torch_geometric.nn, name) for name in ("ComplEx", "DistMult", "RotatE", "TransE")),
        nn.ConvE,
        nn.STransE,
        CustomDistanceModel,
    ],
)
def test_kge_model_ranks_match_oracle(planted, model_class):
    model = model_class(60, 3, 8)
    expected = compute_oracle_mrr(model, planted.test, planted.triples, range(60), range(60))
    splits = [planted.to_data(split) for split in ("train", "valid", "test")]
    for data in (planted, planted.to_data(), splits):
        assert evaluate(model, data)["mrr"] == pytest.approx(expected, abs=1e-4)
    assert model.training


def test_vectors_with_decoder_match_oracle(planted):
    z, decoder = torch.randn(60, 8), nn.ComplExDecoder(3, 8)
    expected = compute_oracle_mrr(
        lambda h, r, t: decoder(z, torch.stack([h, t]), r),
        planted.test,
        planted.triples,
        range(60),
        range(60),
    )
    assert evaluate(z, planted.to_data(), decoder=decoder)["mrr"] == pytest.approx(expected)
    with pytest.raises(InputError, match="for 60 entities"):
        evaluate(z[:50], planted, decoder=decoder)
    with pytest.raises(InputError, match="NaN"):
        evaluate(z.index_fill(0, torch.tensor(7), torch.nan), planted, decoder=decoder)


def test_constant_scores_get_mean_rank():
    train, test = (
        Data(edge_index=torch.tensor([[0], [1]]), num_nodes=9),
        Data(edge_index=torch.tensor([[2], [3]])),
    )
    result = evaluate(torch.zeros(9, 4), (train, test), decoder=nn.DistMultDecoder(1, 4))
    assert (result["mean_rank"], result["hits@3"], result["unseen_triples"]) == (5, 0, 1)


def test_hetero_data_is_ranked_within_node_types():
    data, edge_type = HeteroData(), ("user", "rates", "movie")
    data["user"].num_nodes, data["movie"].num_nodes = 20, 30
    data[edge_type].edge_index = edges = (torch.rand(20, 30) < 0.3).nonzero().T
    split = RandomLinkSplit(0.1, 0.2, edge_types=edge_type, rev_edge_types=("movie", "rev_rates", "user"))
    splits = split(ToUndirected()(data))
    z, decoder = {"user": torch.randn(20, 6), "movie": torch.randn(30, 6)}, nn.DistMultDecoder(1, 6)
    result = evaluate(z, splits, decoder=decoder, k=5)

    store = splits[2][edge_type]
    held_out = store.edge_label_index[:, store.edge_label == 1]
    test, facts = (torch.stack([e[0], e[0] * 0, e[1]], dim=1) for e in (held_out, edges))
    pair = (z["user"], z["movie"])
    expected = compute_oracle_mrr(
        lambda h, r, t: decoder(pair, torch.stack([h, t])), test, facts, range(20), range(30)
    )
    assert (result["mrr"], result["triples"]) == (pytest.approx(expected), len(test))
    assert "among their node type" in result["protocol"]

    scores = decoder.score_tails(pair, torch.arange(20)).index_put(
        tuple(store.edge_index), torch.tensor(-9e9)
    )
    is_listed = torch.zeros(20, 30).scatter(1, scores.topk(5).indices, 1)
    recalls = [is_listed[user, held_out[1, held_out[0] == user]].mean() for user in held_out[0].unique()]
    assert result["recall@5"] == pytest.approx(np.mean(recalls))
    assert evaluate(pair, splits, decoder=decoder, k=5) == result


def test_candidates_restrict_ranking(planted, tmp_path):
    model, names = nn.ComplEx(60, 3, 8), planted.entities.names[:25]
    (file := tmp_path / "tails.txt").write_text("\n".join(["id", *names]))
    result, ranked = evaluate(model, planted, tail_candidates=file), planted.test[planted.test[:, 2] < 25]
    assert result["mrr"] == pytest.approx(
        compute_oracle_mrr(model, ranked, planted.triples, range(60), range(25))
    )
    assert f"25 candidates ({file}); {len(planted.test) - len(ranked)} triples outside" in result["protocol"]
    for candidates, message in (
        ([], "empty"),
        (["x", "y"], "It has 'x', 'y'; the graph has e0"),
        ("Drug", "nor a type"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(model, planted, head_candidates=candidates)


def test_relation_metrics_average_to_total(planted_model):
    result = evaluate(planted_model, by_relation=True, baseline=True)
    rows = result["relations"]
    assert sum(row["mrr"] * row["triples"] for row in rows) == pytest.approx(
        result["mrr"] * result["triples"]
    )
    assert result["popularity"]["mrr"] < 0.2 < result["mrr_interval"][0] <= result["mrr"]


def test_popularity_orders_by_frequency():
    triples = torch.tensor([[0, 0, 2], [1, 0, 2], [0, 0, 3], [4, 1, 1], [4, 1, 0]])
    scores = nn.Popularity(triples, 5, 2).build_score_fn("tail")(torch.tensor([4]), torch.tensor([0]))
    assert scores.argsort(descending=True, stable=True)[0, :3].tolist() == [2, 3, 0]


def test_graph_target_restricts_evaluation(planted):
    model = fit(planted.with_holdout(target="r1"), "complex", dim=16, epochs=5)
    result = evaluate(model, by_relation=True)
    assert [row["relation"] for row in result["relations"]] == ["r1"]
    assert "test split of r1" in result["protocol"]


def test_data_is_matched_by_name_and_training_triples_are_rejected(planted, planted_model, tmp_path):
    def write_triples(name, triples, extra=""):
        rows = planted.to_frame(triples).reverse().rows()
        (tmp_path / name).write_text("".join("\t".join(row) + "\n" for row in rows) + extra)
        return tmp_path / name

    expected = evaluate(planted_model)
    assert evaluate(planted_model, write_triples("all.tsv", planted.triples)) == expected
    assert evaluate(planted_model, write_triples("held_out.tsv", planted.test)) == expected

    extended = evaluate(planted_model, write_triples("extended.tsv", planted.test, "unknown\tr0\te5\n"))
    assert (extended["triples"], extended["unseen_triples"]) == (expected["triples"] + 1, 1)
    assert extended["mrr"] == pytest.approx(
        (expected["mrr"] * expected["triples"] + 1 / 30.5) / extended["triples"]
    )

    for overlapping in (write_triples("seen.tsv", planted.train[:5]), planted.with_holdout(seed=9)):
        with pytest.raises(InputError, match="was trained on"):
            evaluate(planted_model, overlapping)
    with pytest.raises(InputError, match="knows none"):
        evaluate(planted_model, write_triples("unknown.tsv", planted.test[:0], "a\tb\tc\n"))


def test_empty_split_raises_input_error():
    model = fit(KnowledgeGraph.from_rows([("a", "r", "b"), ("b", "r", "c")], holdout=0), dim=4, epochs=1)
    with pytest.raises(InputError, match="no triples to rank in the test split"):
        evaluate(model)


def test_module_rejects_data_without_splits(planted, tmp_path):
    planted.write_facts(planted.to_frame(), tmp_path / "facts.tsv")
    with pytest.raises(InputError, match="has no splits"):
        evaluate(nn.ComplEx(60, 3, 4), tmp_path / "facts.tsv")


def test_target_option_restricts_evaluation(planted_model):
    mrr_by_relation = {
        row["relation"]: row["mrr"] for row in evaluate(planted_model, by_relation=True)["relations"]
    }
    result = evaluate(planted_model, target="r2")
    assert result["mrr"] == pytest.approx(mrr_by_relation["r2"]) and "test split of r2" in result["protocol"]
    for options, message in (({"target": "r9"}, "Unknown relation"), ({"sheet": "x"}, "is not given")):
        with pytest.raises(InputError, match=message):
            evaluate(planted_model, **options)


def test_leak_share_after_refit_counts_held_out_triples(tmp_path, caplog):
    pairs = [(f"n{i}", f"n{(i + step) % 40}") for i in range(40) for step in (1, 2, 3)]
    rows = [(a, "link", b) for a, b in pairs + [pair[::-1] for pair in pairs[:80]]]
    graph = KnowledgeGraph.from_rows(rows, holdout=0.4)
    mirrors = [(t, r, h) for h, r, t in graph.to_frame(graph.test).rows() if (t, r, h) not in rows]
    (tmp_path / "mirrors.tsv").write_text("".join("\t".join(row) + "\n" for row in mirrors))
    models = [fit(graph, "complex", dim=4, epochs=1, refit=refit) for refit in (False, True)]
    assert [evaluate(model, tmp_path / "mirrors.tsv")["leak_share"] for model in models] == [0, 1]
    assert [record.levelname for record in caplog.records if "100.0% of the test" in record.message] == [
        "WARNING"
    ]


def test_undirected_edges_are_filtered_in_both_directions():
    adjacency = (torch.rand(30, 30) < 0.2).triu(1)
    adjacency = (adjacency | adjacency.T).float()
    splits = RandomLinkSplit(is_undirected=True)(Data(edge_index=adjacency.nonzero().T, num_nodes=30))

    class Oracle(torch_geometric.nn.KGEModel):
        def forward(self, head, relation, tail):
            return adjacency[head, tail]

    assert evaluate(Oracle(30, 1, 1), splits)["mrr"] == 1


def test_inner_product_decoder_accepts_bfloat16():
    train, test = (Data(edge_index=torch.randint(20, (2, 30)), num_nodes=20) for _ in range(2))
    z, ones = torch.randn(20, 4).bfloat16(), nn.DistMultDecoder(1, 4)
    torch.nn.init.ones_(ones.rel_emb)
    expected = evaluate(z.float(), (train, test), decoder=ones)
    assert evaluate(z, (train, test), decoder=torch_geometric.nn.InnerProductDecoder()) == expected
    with pytest.raises(InputError, match="a built decoder"):
        evaluate(z, (train, test), decoder="distmult")


def test_hetero_model_keeps_node_types_after_load(tmp_path):
    data, edge_type = HeteroData(), ("user", "rates", "movie")
    data["user"].num_nodes, data["movie"].num_nodes = 20, 30
    data[edge_type].edge_index = (torch.rand(20, 30) < 0.3).nonzero().T
    splits = RandomLinkSplit(edge_types=edge_type)(data)
    fit(splits, dim=4, epochs=1).save(tmp_path)
    assert "recall@10" in evaluate(load(tmp_path))
    assert evaluate(load(tmp_path)) == evaluate(load(tmp_path), splits)
    with pytest.raises(InputError, match="ambiguous across node types"):
        evaluate(load(tmp_path), tail_candidates=torch.arange(30))


def test_custom_embedding_is_scored_by_forward(planted):
    model = nn.DistMult(60, 3, 8)
    model.node_emb = torch.nn.Sequential(model.node_emb, torch.nn.Linear(8, 8))
    expected = compute_oracle_mrr(model, planted.test, planted.triples, range(60), range(60))
    assert evaluate(torch.compile(model, backend="eager"), planted)["mrr"] == pytest.approx(
        expected, abs=1e-4
    )


def test_table_inputs_match_file_input(planted, planted_model):
    frame, expected = planted.to_frame(planted.test), evaluate(planted_model)
    for data in (frame, frame.rows(), pd.DataFrame(frame.to_dict(as_series=False))):
        assert evaluate(planted_model, data) == expected
    assert evaluate(planted_model, frame[:9])["protocol"].count("all of the given table") == 1
    with pytest.raises(InputError, match="The table has no splits"):
        evaluate(nn.ComplEx(60, 3, 4), frame)


@pytest.mark.parametrize(
    ("column", "true", "false"),
    [("label", "1", "-1"), ("negated", "False", "True"), ("verdict", "yes", "no")],
)
def test_false_rows_are_not_ranked(planted, planted_model, tmp_path, column, true, false):
    rows = [f"{h},{r},{t},{true}\n{t},{r},{h},{false}\n" for h, r, t in planted.to_frame(planted.test).rows()]
    (path := tmp_path / "labeled.csv").write_text(f"head,relation,tail,{column}\n" + "".join(rows))
    assert evaluate(planted_model, path) == evaluate(planted_model)


def test_candidate_file_uses_encoding(tmp_path):
    rows = [(f"é{n}", "r", f"é{(n + step) % 20}") for n in range(20) for step in (1, 2, 3)]
    graph = KnowledgeGraph.from_rows(rows, holdout=0.3)
    (path := tmp_path / "tails.txt").write_text("\n".join(graph.entities.names), encoding="cp1252")
    model = fit(graph, dim=4, epochs=1)
    assert "20 candidates" in evaluate(model, tail_candidates=path, encoding="cp1252")["protocol"]
    assert len(model.predict("é0", "r", tail_candidates=path, encoding="cp1252")) == 10


def test_evaluation_requires_memory(planted_model, monkeypatch):
    monkeypatch.setattr("kge_pyg.memory.get_free_memory", lambda: 1000)
    with pytest.raises(InputError, match="Evaluation needs about"):
        evaluate(planted_model)
