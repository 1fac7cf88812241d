import pytest
import torch

from kge_pyg import InputError, fit, nn


@pytest.mark.parametrize(
    "options",
    [
        {"dim": 10**11},
        {"scorer": "rescal", "dim": 10**6},
        {"encoder": "gcn", "dim": 10**11},
        {"encoder": "gcn", "encoder_dim": 10**10},
        {"encoder": "sage", "layers": 10**9},
        {"encoder": "sage", "inductive": True, "dim": 10**6, "encoder_dim": 1},
        {"encoder": torch.nn.LazyLinear(4), "dim": 10**11},
        {"encoder": "path", "dim": 10**6},
        {"encoder": "path", "layers": 10**9},
    ],
    ids=str,
)
def test_oversized_model_is_rejected_with_estimate(planted, options):
    with pytest.raises(InputError, match=r"needs about [\d,.]+ [GT]B .* is free. Try a smaller 'dim'"):
        fit(planted, device="cpu", **options)


@pytest.mark.parametrize(
    "scorer", [nn.DistMultDecoder(3, 4096), nn.DistMult(60, 3, 4096)], ids=["decoder", "model"]
)
def test_user_module_is_checked_against_free_memory(planted, scorer, monkeypatch):
    monkeypatch.setattr("kge_pyg.training.memory.get_free_device_memory", lambda device: 10**6)
    with pytest.raises(InputError, match=r"Training 258,048 weights needs about .* but 1.0 MB is free"):
        fit(planted, scorer, device="cpu")
