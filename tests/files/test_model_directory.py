import json
from pathlib import Path

import numpy as np
import pytest

from kge_pyg.errors import InputError
from kge_pyg.files import check_model_directory, load_model_directory, save_model_directory, write_atomically


def save_model(directory, value=1.0, kind="predictor", version=1):
    arrays = {"weights": {"table": np.full((2, 3), value), "none": np.zeros((0, 3), dtype=np.int64)}}
    save_model_directory(
        directory, kind, version, {"value": value}, arrays, {"names": ["007", "NA", "é", str(value)]}
    )


def test_load_returns_saved_model(tmp_path):
    transposed = np.arange(6).reshape(2, 3).T
    save_model_directory(
        tmp_path / "a" / "b", "predictor", 1, {"seed": 3}, {"w": {"t": transposed}}, {"n": ["007", None]}
    )
    stored = load_model_directory(tmp_path / "a" / "b", "predictor", 2)
    assert (stored.meta, stored.documents, stored.version) == ({"seed": 3}, {"n": ["007", None]}, 1)
    assert stored.arrays["w"]["t"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_second_save_removes_only_stale_model_files(tmp_path):
    save_model(tmp_path)
    for name in ("notes.txt", "mine.json", "mine.safetensors"):
        (tmp_path / name).write_text("mine")
    save_model(tmp_path, 2.0)
    assert load_model_directory(tmp_path, "predictor", 1).meta == {"value": 2.0}
    assert len(list(tmp_path.glob("mine.*"))) == 2
    assert len(list(tmp_path.iterdir())) == 6


@pytest.mark.parametrize("has_previous", [True, False])
@pytest.mark.parametrize("steps", [0, 1, 2])
def test_failed_save_keeps_previous_model(tmp_path, monkeypatch, steps, has_previous):
    if has_previous:
        save_model(tmp_path)
    replace, completed_steps = Path.replace, []

    def replace_path_or_raise(self, target):
        if len(completed_steps) == steps:
            raise OSError("No space left on device")
        completed_steps.append(replace(self, target))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "replace", replace_path_or_raise)
        save_model(tmp_path, 2.0)
    if has_previous:
        assert load_model_directory(tmp_path, "predictor", 1).arrays["weights"]["table"][0, 0] == 1.0
    save_model(tmp_path, 3.0)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", ["thesis.tex", "model.json"])
def test_save_refuses_directory_with_other_files(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="is not a saved model, so it is not overwritten"):
        save_model(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    with pytest.raises(InputError, match="is not a saved model"):
        load_model_directory(tmp_path, "predictor", 1)


def test_check_model_directory_creates_nothing(tmp_path):
    check_model_directory(tmp_path / "new" / "model", "predictor")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "model"):
        with pytest.raises(InputError, match="is a file"):
            check_model_directory(path, "predictor")


def test_errors_name_other_kind_and_newer_format(tmp_path):
    save_model(tmp_path, kind="extractor", version=3)
    with pytest.raises(InputError, match="another kind"):
        check_model_directory(tmp_path, "predictor")
    with pytest.raises(InputError, match="another kind: extractor"):
        load_model_directory(tmp_path, "predictor", 3)
    with pytest.raises(InputError, match="newer format"):
        load_model_directory(tmp_path, "extractor", 2)


@pytest.mark.parametrize("pattern", ["model.json", "weights.*", "names.*"])
@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-3])])
def test_corrupt_model_is_reported_and_can_be_overwritten(tmp_path, pattern, corrupt_file):
    save_model(tmp_path)
    corrupt_file(next(tmp_path.glob(pattern)))
    with pytest.raises(InputError, match="is damaged"):
        load_model_directory(tmp_path, "predictor", 1)
    save_model(tmp_path)
    assert load_model_directory(tmp_path, "predictor", 1).meta == {"value": 1.0}


def test_load_refuses_manifest_path_outside_directory(tmp_path):
    save_model(tmp_path / "model")
    path = tmp_path / "model" / "model.json"
    manifest = json.loads(path.read_text())
    entry = manifest["documents"]["names"]
    (path.parent / entry["file"]).rename(tmp_path / entry["file"])
    entry["file"] = "../" + entry["file"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="is damaged"):
        load_model_directory(path.parent, "predictor", 1)


def test_interrupted_atomic_write_keeps_previous_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    path.chmod(0o640)
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("ne")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
