import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kge_pyg import InputError, KnowledgeGraph, fit, load, nn, tune

SHORT_RUN = {"scorer": "complex", "dim": 8, "epochs": 2}


@pytest.fixture(scope="module")
def graph():
    return KnowledgeGraph.from_rows([(f"e{i % 23}", f"r{i % 2}", f"e{i % 19}") for i in range(100)])


def interrupt_fit(data, validation_count, signal_number=signal.SIGTERM, **options):
    """Run `fit`, and send this process a signal during validation number `validation_count`."""
    fractions = []

    def send_signal(fraction, mrr):
        fractions.append(fraction)
        if len(fractions) == validation_count:
            os.kill(os.getpid(), signal_number)

    with pytest.raises(KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit):
        fit(data, observer=send_signal, **options)
    assert len(fractions) == validation_count


def count_validations(data, **options):
    """Run `fit`, which validates six times if it starts at step 0."""
    fractions = []
    fit(data, observer=lambda fraction, mrr: fractions.append(fraction), **options)
    return len(fractions)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("options", "validation_count"),
    [
        ({"scorer": "complex"}, 5),  # during weight averaging
        ({"scorer": "tucker", "frugal": True}, 2),
        ({"scorer": "hole", "refit": True}, 6),  # stops in the refit
        ({"encoder": "gcn", "neighbours": 3, "edge_dropout": 0.1}, 4),
        ({"scorer": "distmult", "encoder": "path", "preset": "fast", "epochs": 0.5, "layers": 2}, 8),
    ],
    ids=str,
)
def test_resumed_run_matches_uninterrupted_run(graph, options, validation_count, tmp_path, caplog):
    options, out = {"dim": 8, "epochs": 8} | options, tmp_path / "model"
    expected, handler = fit(graph, **options), signal.getsignal(signal.SIGTERM)
    interrupt_fit(graph, validation_count, out=out, **options)
    assert not out.exists() and signal.getsignal(signal.SIGTERM) == handler
    with caplog.at_level("INFO"):
        fit(graph, out=out, resume=True, **options)
    assert "Resuming from step" in caplog.text and list(tmp_path.iterdir()) == [out]
    model = load(out)
    torch.testing.assert_close(model.predictor.state_dict(), expected.predictor.state_dict(), atol=0, rtol=0)
    assert model.validation == expected.validation


def test_resume_rejects_checkpoint_of_other_run(planted, tmp_path):
    options = SHORT_RUN | {"out": tmp_path / "model"}
    interrupt_fit(planted, 2, signal.SIGINT, **options)
    files = read_files(tmp_path)
    for data, changes, message in [
        (planted, {"n3": 0.5}, "its n3 was .*, not 0.5"),
        (planted, {"seed": 1}, "its seed was 0, not 1"),
        (planted, {"scorer": "distmult"}, "complex, not distmult"),
        (planted.with_holdout(0.2, seed=1), {}, "the facts and splits differ"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(data, resume=True, **options | changes)
    assert read_files(tmp_path) == files


def test_identical_run_resumes_without_resume_option(planted, tmp_path):
    interrupt_fit(planted, 4, out=tmp_path / "model", **SHORT_RUN)
    assert count_validations(planted, out=tmp_path / "model", **SHORT_RUN) == 2
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_runs_with_other_settings_keep_separate_checkpoints(planted, tmp_path, caplog):
    options = SHORT_RUN | {"out": tmp_path / "model"}
    interrupt_fit(planted, 4, **options)
    interrupt_fit(planted, 1, seed=1, **options)
    assert count_validations(planted, seed=2, checkpoint_seconds=0, **options) == 6
    assert "checkpoint of an earlier run, which is kept" in caplog.text
    assert count_validations(planted, resume=True, **options) == 2
    assert count_validations(planted, seed=1, resume=True, **options) == 5
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_run_with_user_module_resumes_only_on_request_from_furthest_step(planted, tmp_path):
    options = {"epochs": 2, "out": tmp_path / "model"}
    interrupt_fit(planted, 4, scorer=nn.DistMultDecoder(3, 8), **options)
    interrupt_fit(planted, 3, scorer=nn.DistMultDecoder(3, 8), **options)
    assert count_validations(planted, scorer=nn.DistMultDecoder(3, 8), resume=True, **options) == 2
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_corrupt_checkpoint_raises_only_with_resume(planted, tmp_path):
    options = SHORT_RUN | {"out": tmp_path / "model"}
    interrupt_fit(planted, 2, **options)
    weights_path = next((tmp_path / "model.checkpoint").glob("*/weights*"))
    weights_path.write_bytes(weights_path.read_bytes()[:-4])
    with pytest.raises(InputError, match="checksum"):
        fit(planted, resume=True, **options)
    assert count_validations(planted, **options) == 6 and list(tmp_path.iterdir()) == [tmp_path / "model"]


@pytest.mark.parametrize("function", [fit, tune])
def test_concurrent_run_with_same_output_is_rejected(planted, function, tmp_path):
    out, errors = tmp_path / "model", []

    def start_second_run(fraction, mrr):
        with pytest.raises(InputError, match="Another run is training") as error:
            function(planted, out=tmp_path / "." / "model", dim=4)
        errors.append(error)

    fit(planted, out=out, observer=start_second_run, checkpoint_seconds=0, **SHORT_RUN)
    assert len(errors) == 6 and load(out).settings.dim == 8 and list(tmp_path.iterdir()) == [out]


def test_write_failure_preserves_run_and_earlier_model(planted, tmp_path, caplog):
    out, limits = tmp_path / "model", resource.getrlimit(resource.RLIMIT_FSIZE)
    fit(planted, out=out, **SHORT_RUN)
    files, fractions = read_files(out), []
    options = {"checkpoint_seconds": 0, "observer": lambda fraction, mrr: fractions.append(fraction)}
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Could not save"):
            fit(planted, out=out, dim=128, epochs=1, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert fractions[-1] == 1 and "Could not save a checkpoint" in caplog.text
    assert read_files(out) == files


@pytest.mark.slow
def test_kill_at_random_time_leaves_loadable_model_and_checkpoint():
    script = Path(__file__).parents[2] / "benchmarks" / "faults.py"
    assert "4 kills" in subprocess.check_output([sys.executable, script, "--kills", "4"], text=True)


def test_signal_after_last_step_saves_model_and_raises(planted, tmp_path):
    interrupt_fit(planted, 4, signal.SIGINT, out=tmp_path / "model", dim=8, epochs=0.4)
    assert load(tmp_path / "model").settings.dim == 8


def test_user_files_in_checkpoint_directory_are_preserved(planted, tmp_path):
    notes_path = tmp_path / "model.checkpoint" / "first" / "notes.txt"
    notes_path.parent.mkdir(parents=True)
    notes_path.write_text("mine")
    interrupt_fit(planted, 4, out=tmp_path / "model", **SHORT_RUN)
    assert count_validations(planted, out=tmp_path / "model", resume=True, **SHORT_RUN) == 2
    assert read_files(tmp_path / "model.checkpoint") == {notes_path: b"mine"}


@pytest.mark.parametrize("function", [fit, tune])
@pytest.mark.parametrize("name", ["model", "model/facts.csv", "model.checkpoint"])
def test_output_path_that_holds_input_is_rejected(function, name, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("a,r,b\n")
    with pytest.raises(InputError, match=r"is a file|other files"):
        function(path, out=tmp_path / "model")
    assert read_files(tmp_path) == {path: b"a,r,b\n"}
