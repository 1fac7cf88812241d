import pytest
import torch

from kge_pyg import InputError, fit, load, nn, tune

SHORT_RUN = {"dim": 16, "epochs": 2, "batch_size": 256}


def test_tune_improves_on_preset_and_resumes(planted, tmp_path, caplog):
    out, settings = tmp_path / "model", SHORT_RUN | {"init_scale": 1.0}
    first = tune(planted, "complex", out=out, trials=1, **settings)
    assert first.settings == fit(planted, "complex", **settings).settings
    with caplog.at_level("INFO", "kge_pyg"):
        best = tune(planted, "complex", out=out, trials=8, **settings)
    assert "Resuming from 1 earlier trials" in caplog.text
    assert best.validation["mrr"] > first.validation["mrr"] and best.settings.dim == 16
    assert load(out).settings == best.settings and "probability" in load(out).calibrators

    first.save(out)  # The best model is restored even if another has replaced it.
    assert tune(planted, "complex", out=out, trials=1, **settings).validation["mrr"] >= best.validation["mrr"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.trials"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"encoder": "gcn"}, ("complex", "gcn")),
        ({"features": torch.eye(60), "inductive": True}, ("complex", "sage")),
        ({"encoder": "path", "layers": 1, "epochs": 0.5, "batch_size": 64}, ("path", "path")),
    ],
    ids=["gcn", "features", "path"],
)
def test_tune_starts_from_preset_of_each_encoder(planted, options, expected, tmp_path):
    options = SHORT_RUN | options
    first = tune(planted, out=tmp_path / "model", trials=1, **options)
    assert first.validation == fit(planted, **options).validation
    best = tune(planted, out=tmp_path / "model", trials=1, **options)
    assert (best.scorer, best.encoder) == expected and best.validation["mrr"] >= first.validation["mrr"]
    assert '"param_name":"shared_lr"' in (tmp_path / "model.trials").read_text()


@pytest.mark.parametrize(
    ("removed_size", "appends_record"),
    [(1, False), (40, False), (40, True), (-5, False)],
    ids=["newline", "last record", "record after cut", "first record"],
)
def test_tune_resumes_after_kill_during_journal_write(
    planted, removed_size, appends_record, tmp_path, caplog
):
    out, journal = tmp_path / "model", tmp_path / "model.trials"
    first = tune(planted, "complex", out=out, trials=2, **SHORT_RUN)
    content = journal.read_bytes()
    journal.write_bytes(content[:-removed_size] + content.splitlines(keepends=True)[0] * appends_record)
    (tmp_path / "model.trials.lock").touch()
    with caplog.at_level("INFO", "kge_pyg"):
        models = [tune(planted, "complex", out=out, trials=1, **SHORT_RUN) for _ in range(2)]
    assert f"Resuming from {3 if removed_size > 0 else 1} earlier trials" in caplog.text
    assert models[1].settings.dim == first.settings.dim and load(out).validation == models[1].validation


@pytest.mark.parametrize("content", ["my notes", "a,b\n1,2", '{"op_code":0}\nmy notes'])
def test_tune_preserves_user_file_at_journal_path(planted, content, tmp_path):
    (tmp_path / "model.trials").write_text(content)
    with pytest.raises(InputError, match="not a record of trials"):
        tune(planted, out=tmp_path / "model", trials=1, **SHORT_RUN)
    assert (tmp_path / "model.trials").read_text() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorer": nn.DistMultDecoder(3, 4)}, "by name or class"),
        ({"holdout": 0}, "needs validation triples"),
        ({"minutes": 0}, "'minutes' to be greater than 0"),
    ],
)
def test_invalid_tune_option_raises_and_writes_nothing(planted, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tune(planted, out=tmp_path / "model", **options)
    assert list(tmp_path.iterdir()) == []
