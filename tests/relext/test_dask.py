"""Runs on Dask clusters that these tests start on the loopback interface."""

import logging
import os
import socket
import sys
from itertools import islice

import psutil
import pytest
from polars.testing import assert_frame_equal

from kge_pyg.errors import InputError
from relext import Corpus, RelationExtractor, sample
from relext.parsing import batches, dask_pool, pipeline

distributed = pytest.importorskip("distributed")

TEXTS = [document.text for document in islice(Corpus(sample.TEXTS), 30)]


def start_cluster(worker_count, directory, processes=False, **options):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=processes,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=directory,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        **options,
    )


@pytest.fixture(autouse=True)
def small_batches_and_long_timeout(monkeypatch):
    """Only a timeout that is expected to expire is short, so that machine load changes no outcome."""
    monkeypatch.setattr(batches, "BATCH_CHARACTERS", 500)
    monkeypatch.setattr(dask_pool, "_CONNECT_TIMEOUT_SECONDS", 60)


@pytest.fixture
def cluster(tmp_path):
    """A cluster with one worker in this process, so that it starts quickly and can be patched."""
    with start_cluster(1, tmp_path) as cluster:
        yield cluster


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_workers_match_one_process_when_a_worker_is_lost(
    release_directory, tmp_path, parsed_texts, processes
):
    def extract_facts(texts, **options):
        extractor = RelationExtractor.load(release_directory / "context", **options)
        return extractor.extract(texts, min_score=0.01, include_known=True)

    def build_cells(**options):
        matrix = RelationExtractor(preset="fast", cache=False, **options).build_matrix(TEXTS, sample.FACTS)
        return matrix.rows, matrix.columns, matrix.cells.toarray().tolist()

    def stop_worker_midway():
        yield from TEXTS[:20]
        keys_by_worker = client.has_what()
        stopped.append(max(keys_by_worker, key=lambda address: len(keys_by_worker[address])))
        if processes:
            psutil.Process(client.run(os.getpid)[stopped[0]]).kill()
        else:
            cluster.sync(next(w for w in cluster.workers.values() if w.address == stopped[0]).close)
        yield from TEXTS[20:]

    expected, expected_cells = extract_facts(TEXTS, workers=1, cache=False), build_cells(workers=1)
    assert len(expected) > 100
    parsed_texts.clear()
    worker_cache, stopped = tmp_path / "worker_cache", []
    options = {"env": {"RELEXT_CACHE": str(worker_cache)}} if processes else {}
    with start_cluster(2, tmp_path, processes, **options) as cluster, cluster.get_client() as client:
        dask = cluster.scheduler_address
        assert_frame_equal(extract_facts(TEXTS, dask=dask), expected, check_exact=True)
        assert build_cells(dask=dask) == expected_cells
        assert_frame_equal(
            extract_facts(stop_worker_midway(), dask=dask, cache=False), expected, check_exact=True
        )
        assert stopped
    assert not (processes and parsed_texts) and not worker_cache.exists()
    parsed_texts.clear()
    assert_frame_equal(extract_facts(TEXTS), expected, check_exact=True)
    assert not parsed_texts  # the client cached the cluster's parses


def test_workers_run_entailment_model(cluster, entailment_extractor, tmp_path):
    entailment_extractor.save(tmp_path / "model")
    expected = entailment_extractor.extract("Initech purchased Juno.")
    extractor = RelationExtractor.load(tmp_path / "model", dask=cluster.scheduler_address)
    assert len(expected) == 1 and extractor.extract("Initech purchased Juno.").equals(expected)


def test_commands_accept_scheduler_address(cluster, company_data, run_command, tmp_path, monkeypatch):
    (tmp_path / "text.txt").write_text("\n\n".join(company_data[0]))
    (tmp_path / "kb.tsv").write_text("\n".join(map("\t".join, company_data[1])))
    monkeypatch.chdir(tmp_path)
    flags, worker = ("--dask", cluster.scheduler_address, "--no-cache"), cluster.workers[0]
    run_command("train", "text.txt", "--kb", "kb.tsv", "--out", "model", "--preset", "fast", *flags)
    executed_count = worker.state.executed_count
    facts = run_command("extract", "model", "text.txt", *flags)
    assert facts == run_command("extract", "model", "text.txt") != []
    assert 0 < executed_count < worker.state.executed_count
    assert RelationExtractor.load("model").dask is None


@pytest.mark.parametrize("joins_late", [False, True])
@pytest.mark.parametrize(
    ("get_version", "message"),
    [
        (
            lambda _: pipeline.get_pipeline_version("xx_no_such"),
            r"tcp://127.* no spaCy pipeline 'en_core_web",
        ),
        (lambda _: "en_core_web_sm 0.1", r"has en_core_web_sm 0\.1.*this machine has en_core_web_sm 3"),
        (lambda _: __import__("no_such_package"), r"cannot run relext.*no_such_package"),
    ],
    ids=["no pipeline", "other version", "import error"],
)
def test_worker_with_other_versions_is_rejected(
    cluster, model_directory, monkeypatch, joins_late, get_version, message
):
    connect_client = dask_pool._connect_client

    def patch_workers_and_connect(address):  # the client has already described its own environment
        monkeypatch.setattr(dask_pool, "get_pipeline_version", get_version)
        return connect_client(address)

    monkeypatch.setattr(dask_pool, "_connect_client", patch_workers_and_connect)
    if joins_late:
        monkeypatch.setattr(dask_pool.DaskPool, "_check_workers", lambda *_: None)
    with pytest.raises(InputError, match=message):
        RelationExtractor.load(model_directory, dask=cluster.scheduler_address).extract(["One."])


@pytest.mark.parametrize(("lost", "message"), [("workers", "has no workers"), ("scheduler", "was lost")])
def test_losing_the_cluster_raises_input_error(cluster, model_directory, monkeypatch, lost, message):
    monkeypatch.setattr(dask_pool, "_POLL_INTERVAL_SECONDS", 0.2)
    monkeypatch.setattr(dask_pool, "_RECOVERY_TIMEOUT_SECONDS", 0.2)

    def stop_cluster_midway():
        yield from TEXTS[:20]
        cluster.close() if lost == "scheduler" else cluster.sync(cluster.workers[0].close)
        yield from TEXTS[20:]

    extractor = RelationExtractor.load(model_directory, dask=cluster.scheduler_address, cache=False)
    with pytest.raises(InputError, match=message):
        extractor.extract(stop_cluster_midway())


def test_missing_workers_scheduler_or_package_raise_input_error(model_directory, tmp_path, monkeypatch):
    def assert_rejected(address, message):
        with pytest.raises(InputError, match=message):
            RelationExtractor.load(model_directory, dask=address).extract(["One."])

    monkeypatch.setattr(dask_pool, "_FIRST_WORKER_TIMEOUT_SECONDS", 0.2)
    with start_cluster(0, tmp_path) as empty_cluster:
        assert_rejected(empty_cluster.scheduler_address, "has no workers")
    monkeypatch.setattr(dask_pool, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert_rejected(address, "No Dask scheduler answers")
        assert_rejected("", "'dask' to be a scheduler's address")
        assert_rejected("nonsense://", "No Dask scheduler answers")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert_rejected(address, r"install .*\[dask\]")
