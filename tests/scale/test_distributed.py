import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kge_pyg import InputError, evaluate, fit, load

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--max-restarts=1"]


@pytest.fixture(scope="module")
def job(planted, cycles, tmp_path_factory):
    """The output directory and the standard output of one job, since starting workers is slow."""
    directory = tmp_path_factory.mktemp("distributed")
    planted.write_splits(directory / "graph")
    cycles.write_splits(directory / "cycles")
    command = [*TORCHRUN, Path(__file__).with_name("worker.py"), directory]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-6000:]
    return directory, result.stdout


def test_restarted_workers_match_uninterrupted_run(job, planted):
    directory, _ = job
    expected, restarted = load(directory / "uninterrupted"), load(directory / "restarted")
    assert np.array_equal(restarted.vectors().values, expected.vectors().values)
    assert restarted.history.equals(expected.history)
    single_process_model = fit(planted, "complex", dim=32, epochs=30, batch_size=280)
    assert evaluate(expected)["mrr"] > evaluate(single_process_model)["mrr"] - 0.05


def test_workers_fit_reranker(job):
    directory, _ = job
    assert evaluate(load(directory / "reranked"))["mrr"] > 0.8


def test_train_command_prints_summary_once(job):
    directory, output = job
    assert json.loads(output)["scorer"] == load(directory / "command").scorer == "cp"


def test_distributed_fit_requires_torchrun(planted):
    with pytest.raises(InputError, match="Start it with torchrun"):
        fit(planted, distributed=True)
