import pytest

from kge_pyg import evaluate, fit


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset", "min_mrr"), [("umls", "default", 0.94), ("codex-s", "fast", 0.44)]
)
def test_preset_reaches_published_mrr(shared_data, name, preset, min_mrr):
    assert evaluate(fit(shared_data / name, preset=preset))["mrr"] > min_mrr
