"""The program that each torchrun worker runs for test_distributed.py."""

import os
import runpy
import signal
import sys
import time
from pathlib import Path

import torch

import kge_pyg.training.optimizer
from kge_pyg import KnowledgeGraph, evaluate, fit, load
from kge_pyg.nn import ComplExDecoder, EntityTable, LinkPredictor
from kge_pyg.nn.sharded import ShardedPredictor, ShardedTable
from kge_pyg.ops.workers import join_workers, was_restarted
from kge_pyg.training.optimizer import Optimizer
from kge_pyg.training.settings import Settings


def check_updates_match_single_process():
    torch.manual_seed(0)
    vectors, settings = torch.randn(60, 8), Settings(8, 1, 1, 1, n3=0.1)
    local_rows, common_negatives = slice(workers.rank, None, workers.count), torch.tensor([7, 2, 9])
    expected = LinkPredictor(EntityTable(vectors.clone()), ComplExDecoder(6, 8), reciprocal=True)
    shard = ShardedTable(vectors[local_rows].clone(), 60, workers)
    sharded = ShardedPredictor(shard, ComplExDecoder(6, 8), reciprocal=True)
    sharded.decoder.load_state_dict(expected.decoder.state_dict())
    for predictor, ranks in ((expected, range(workers.count)), (sharded, [workers.rank])):
        optimizer = Optimizer(predictor, settings)
        for step in range(3):
            kge_pyg.training.optimizer._MAX_DENSE_EXCHANGE_SIZE = step * 1000
            worker_rows = [torch.arange(step, len(graph.train), 7 + rank) for rank in range(workers.count)]
            for rank in ranks:
                negatives = torch.cat([common_negatives, torch.arange(10 + rank, 60, 2 if step else 5)])
                if step:
                    predictor.prefetch_batches(graph.train, worker_rows, common_negatives)
                scores = predictor.score_batch(
                    graph.train[worker_rows[rank]], negatives, optimizer.fetch_rows
                )
                (scores.negatives.square().mean() - scores.positives.sum()).backward()
            optimizer.step(1)
    torch.testing.assert_close(sharded.encoder.weight, expected.encoder.weight[local_rows], atol=1e-4, rtol=0)
    torch.testing.assert_close(sharded.decoder.rel_emb, expected.decoder.rel_emb, atol=1e-4, rtol=0)


def check_saved_models_match_workers():
    for name, options in {
        "hole": {"scorer": "hole", "refit": True},
        "tucker": {"scorer": "tucker"},
        "gcn": {"encoder": "gcn"},
        "path": {"encoder": "path", "epochs": 0.3, "layers": 1, "batch_size": 32},
    }.items():
        options = {"dim": 8, "epochs": 2, "batch_size": 100} | options
        model = fit(graph, out=directory / name, distributed=True, **options)
        assert model.encoder != "table" or len(model.predictor.encoder.weight) == 60 // workers.count
        expected_mrr = evaluate(model, split="train")["mrr"]
        for loaded in (load(directory / name), load(directory / name, distributed=True)):
            assert abs(evaluate(loaded, split="train")["mrr"] - expected_mrr) < 1e-3
            assert loaded.predict("e1", "r0")["tail"].equals(model.predict("e1", "r0")["tail"])
    options = {"split": "train", "tail_candidates": torch.tensor([6, 8, 10])}  # all in one shard
    actual = evaluate(load(directory / "tucker", distributed=True), **options)
    assert actual == evaluate(load(directory / "tucker"), **options)


def check_reranked_model_matches_workers():
    model = fit(directory / "cycles", out=directory / "reranked", distributed=True, dim=8, epochs=2)
    assert model.reranker is not None and model.predictor.is_sharded
    for loaded in (load(directory / "reranked"), load(directory / "reranked", distributed=True)):
        assert abs(evaluate(loaded)["mrr"] - evaluate(model)["mrr"]) < 1e-3
        answers = [each.predict("c0_0", "step1", top=3, explain=True)["tail"] for each in (loaded, model)]
        assert answers[0].equals(answers[1])


def check_one_worker_stops_all():
    def stop_second_worker(report):
        return workers.rank == 1 and report.epoch == 2

    model = fit(graph, "cp", distributed=True, dim=8, epochs=9, callbacks=stop_second_worker)
    assert model.history["epoch"].max() == 2
    first, second = workers.gather_objects(model.history_records)
    assert first == second


def kill_second_worker(fraction, mrr):
    if workers.rank == 1 and fraction > 0.7:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    if os.environ["TORCHELASTIC_RESTART_COUNT"] != "0" and os.environ["RANK"] == "0":
        time.sleep(2)  # The other worker connects first, while the store holds only the stale address.
    directory, workers = Path(sys.argv[1]), join_workers()
    graph = KnowledgeGraph.read(directory / "graph")
    options = {"scorer": "complex", "distributed": True, "dim": 32, "epochs": 30, "batch_size": 140}
    if not was_restarted(workers):
        check_updates_match_single_process()
        check_saved_models_match_workers()
        check_reranked_model_matches_workers()
        check_one_worker_stops_all()
        fit(graph, out=directory / "uninterrupted", **options)
        fit(graph, out=directory / "restarted", checkpoint_seconds=0, observer=kill_second_worker, **options)
    fractions = []
    fit(
        graph,
        out=directory / "restarted",
        observer=lambda fraction, mrr: fractions.append(fraction),
        **options,
    )
    assert fractions[0] > 0.7
    sys.argv[1:] = [
        "train",
        f"{directory}/graph",
        f"--out={directory}/command",
        "--scorer=cp",
        "--epochs=1",
        "--json",
    ]
    runpy.run_module("kge_pyg", run_name="__main__")
