"""The text module, with real small models."""

import json
import os
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_pyg.errors import InputError
from kge_pyg.text import (
    EntailmentModel,
    PretrainedModel,
    TextEncoder,
    fine_tune,
    group_by_length,
    load_pretrained,
)
from kge_pyg.text.hub import find_model_files

TEXTS = ["A dog barks.", "The central bank raised its interest rate again.", "A puppy yelps.", "A dog barks."]


@pytest.fixture(scope="module")
def encoder():
    return TextEncoder(load_pretrained(TextEncoder.DEFAULT_MODEL))


@pytest.fixture
def model_directory(tmp_path):
    """The default encoder's files, as links."""
    source, _ = find_model_files(TextEncoder.DEFAULT_MODEL, None, "")
    return shutil.copytree(source, tmp_path / "model", copy_function=os.symlink)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 50), max_size=40), st.integers(1, 100))
def test_batches_partition_the_texts_within_the_limit(lengths, limit):
    batches = group_by_length(lengths, limit)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= limit for batch in batches)


def test_batched_vectors_equal_unpadded_mean_pooling(encoder):
    vectors = encoder.encode(TEXTS)
    for text, vector in zip(TEXTS, vectors, strict=True):
        with torch.no_grad():
            tokens = encoder.model.module(**encoder.model.tokenizer(text, return_tensors="pt"))[0]
        assert torch.cosine_similarity(tokens[0].mean(dim=0), vector, dim=0) > 0.999
    assert vectors[0] @ vectors[2] > vectors[0] @ vectors[1] + 0.3
    assert encoder.encode([]).shape == (0, 384)


def test_hub_model_records_its_commit(encoder):
    assert len(encoder.model.reference.revision) == 40


def test_stored_model_needs_no_hub(encoder, monkeypatch):
    document, weights = encoder.model.to_stored()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    restored = PretrainedModel.from_stored(json.loads(json.dumps(document)), weights)
    assert restored.reference == encoder.model.reference
    torch.testing.assert_close(TextEncoder(restored).encode(TEXTS), encoder.encode(TEXTS))


def test_directory_loads_like_the_hub_model(encoder, model_directory):
    model = load_pretrained(model_directory)
    assert model.reference.revision is None
    torch.testing.assert_close(TextEncoder(model).encode(TEXTS), encoder.encode(TEXTS))


def test_pickled_weights_are_refused(model_directory):
    (model_directory / "model.safetensors").rename(model_directory / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"model\.safetensors"):
        load_pretrained(model_directory)


def test_custom_code_is_not_run(model_directory):
    marker = model_directory / "ran"
    (model_directory / "custom.py").write_text(f"open({str(marker)!r}, 'w')")
    (model_directory / "config.json").unlink()
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.A", "AutoModel": "custom.B"}}
    (model_directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="Cannot load"):
        load_pretrained(model_directory)
    assert not marker.exists()


def test_unreachable_hub_gives_the_advice(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"unreachable.*Use --preset fast"):
        load_pretrained(TextEncoder.DEFAULT_MODEL, advice="Use --preset fast.")


def test_missing_directory_is_named(tmp_path):
    with pytest.raises(InputError, match="neither a directory nor"):
        load_pretrained(tmp_path / "absent")


def test_entailment_separates_a_cause_from_a_cure():
    model = EntailmentModel(load_pretrained(EntailmentModel.DEFAULT_MODEL, "classifier"))
    scores = model.score(["Morphine relieved pain.", "Morphine caused pain."], ["Morphine induces pain."] * 2)
    assert scores[0] < 0.05 and scores[1] > 0.8


def test_model_without_an_entailment_label_is_refused(encoder):
    with pytest.raises(InputError, match="label 'entailment'"):
        EntailmentModel(encoder.model)


def test_fine_tuning_fits_planted_weights_and_repeats():
    inputs = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    expected = torch.tensor([[1.0, -2.0, 0.5]])

    def train_module():
        module = torch.nn.Sequential(torch.nn.Dropout(0.01), torch.nn.Linear(3, 1, bias=False))
        torch.nn.init.zeros_(module[1].weight)

        def compute_loss(step):
            return (module(inputs) - inputs @ expected.T).square().mean()

        losses = fine_tune(module, [(list(module.parameters()), 0.1)], compute_loss, 150, seed=0)
        assert not module.training
        return module[1].weight.detach(), losses

    weights, losses = train_module()
    np.testing.assert_allclose(weights, expected, atol=0.1)
    assert train_module()[1] == losses
