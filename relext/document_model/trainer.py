"""Fine-tune the document model on distant labels, with absent facts treated as unlabeled."""

from copy import deepcopy
from itertools import chain
from math import ceil, log

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus
from tqdm import tqdm

from kge_pyg.memory import require_memory
from kge_pyg.ops.devices import choose_device, use_device
from kge_pyg.text.fine_tuning import fine_tune
from kge_pyg.text.pretrained import PretrainedModel
from relext.document_model.features import FeatureVocabulary, InstanceFeatures
from relext.document_model.frozen_encoder import EncodedSegment, encode_segment, remove_top_layers
from relext.document_model.model import FINE_TUNED_LAYER_COUNT, DocumentModel
from relext.document_model.network import PairNetwork
from relext.matrix.pair_matrix import PairMatrix
from relext.models.base import Supervision

# More epochs memorize which facts are absent. Only a small corpus gets them, to train the new layers.
_MIN_EPOCHS, _MAX_EPOCHS, _TARGET_STEPS = 4, 12, 400
_BATCH_SIZE = 4
_PRETRAINED_LEARNING_RATE, _NEW_LEARNING_RATE, _FEATURE_LEARNING_RATE = 3e-4, 1e-3, 1e-2
# The assumed probability that the knowledge base has a fact that the text states.
_LABEL_FREQUENCY = 0.5
# The share of an unlabeled cell's loss that treats it as negative, so that large logits keep a gradient.
_NEGATIVE_WEIGHT = 0.05
# Bounds the time of training and the memory of the frozen states, for any corpus.
_MAX_TRAINING_CHARACTERS = 8_000_000
_CHARACTERS_PER_TOKEN = 4


class DocumentTrainer:
    """Trains one network for each fold of `matrix`. It takes the top layers out of `encoder`."""

    def __init__(self, matrix: PairMatrix, encoder: PretrainedModel, rng: np.random.Generator) -> None:
        self._instances = matrix.instances
        self._rows = np.stack([matrix.instance_rows, matrix.instance_rows ^ 1], axis=1)
        self._device = choose_device("auto")
        self._top_layers = remove_top_layers(encoder, FINE_TUNED_LAYER_COUNT)
        self._encoder, self._vocabulary = encoder, FeatureVocabulary.from_instances(matrix.instances)
        self._networks: list[PairNetwork] = []
        self._features = InstanceFeatures(matrix.instances, self._vocabulary)
        # All folds sample segments in one order, so that they share most of the frozen states.
        self._sampling_order: list[int] = rng.permutation(len(matrix.instances.segments)).tolist()
        self._encoded: dict[int, EncodedSegment] = {}

    def _get_rows(self, segment_index: int) -> np.ndarray:
        """Return the matrix rows of a segment, in the order of its logits."""
        return self._rows[self._instances.segments[segment_index].instance_indices].ravel()

    def _sample_segments(self, supervision: Supervision) -> list[int]:
        """Return the segments with a label and at most as many without. Skip those mostly held out."""
        is_labeled, labeled, unlabeled = supervision.is_labeled, list[int](), list[int]()
        for index in self._sampling_order:
            rows = self._get_rows(index)
            if supervision.train_mask[rows].mean() >= 0.5:
                (labeled if is_labeled[rows].any() else unlabeled).append(index)
        indices = [*chain(*zip(labeled, unlabeled, strict=False)), *labeled[len(unlabeled) :]]
        character_counts = np.cumsum([len(self._instances.segments[index].text) for index in indices])
        return indices[: np.searchsorted(character_counts, _MAX_TRAINING_CHARACTERS) + 1]

    def _encode_segments(self, indices: list[int]) -> None:
        segments = {i: self._instances.segments[i] for i in indices if i not in self._encoded}
        token_count = sum(len(segment.text) for segment in segments.values()) // _CHARACTERS_PER_TOKEN
        require_memory(
            2 * self._encoder.module.config.hidden_size * token_count,
            f"Fine-tuning on {token_count:,} tokens",
            "Train on fewer documents.",
        )
        with use_device(self._encoder.module, self._device):
            for index, segment in tqdm(
                segments.items(), "Encoding", unit=" texts", disable=None, leave=False
            ):
                self._encoded[index] = encode_segment(self._encoder, segment)

    def fit_member(self, supervision: Supervision, rng: np.random.Generator) -> DocumentModel:
        """Add a network, trained on `supervision`, to the ensemble. Return a model of that network alone."""
        indices = self._sample_segments(supervision)
        self._encode_segments(indices)
        epochs = min(max(ceil(_TARGET_STEPS * _BATCH_SIZE / len(indices)), _MIN_EPOCHS), _MAX_EPOCHS)
        order = np.concatenate([rng.permutation(indices) for _ in range(epochs)])
        batches = np.array_split(order, ceil(len(order) / _BATCH_SIZE))
        network = self._initialize_network(supervision, rng)

        def compute_loss(step: int) -> Tensor:
            rows = np.concatenate([self._get_rows(index) for index in batches[step]])
            logits = network([self._encoded[index] for index in batches[step]], self._features)
            labels, weights = (tensor.to(logits.device) for tensor in supervision.get_targets(rows))
            is_rejected = torch.from_numpy(supervision.rejected[rows].toarray() > 0).to(logits.device)
            return (weights * compute_cell_losses(logits, labels > 0, is_rejected)).sum() / _BATCH_SIZE

        pretrained = list(network.encoder.layers.parameters())
        embeddings = [network.entity_features.weight, network.pair_features.weight]
        grouped = {*pretrained, *embeddings}
        groups = [
            (pretrained, _PRETRAINED_LEARNING_RATE),
            (embeddings, _FEATURE_LEARNING_RATE),
            (
                [parameter for parameter in network.parameters() if parameter not in grouped],
                _NEW_LEARNING_RATE,
            ),
        ]
        fine_tune(
            network, groups, compute_loss, len(batches), seed=int(rng.integers(2**63)), device=self._device
        )
        self._networks.append(network)
        return DocumentModel(self._encoder, self._vocabulary, [network])

    def build_model(self) -> DocumentModel:
        """Return the ensemble of all the networks that `fit_member` trained."""
        return DocumentModel(self._encoder, self._vocabulary, list(self._networks))

    def _initialize_network(self, supervision: Supervision, rng: np.random.Generator) -> PairNetwork:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**63)))
            network = PairNetwork(deepcopy(self._top_layers), self._vocabulary, supervision.facts.shape[1])
        base_rates = (supervision.facts.sum(axis=0) + 1) / (supervision.train_mask.sum() + 2)
        network.relations.bias.data = torch.tensor(base_rates, dtype=torch.float32).logit()
        return network


def compute_cell_losses(logits: Tensor, is_known: Tensor, is_rejected: Tensor) -> Tensor:
    """Return each cell's negative log-likelihood, up to a constant, under P(known) = c * sigmoid(logit).

    With the label frequency c below 1, that of an unlabeled cell is at most -log(1 - c), so a stated fact
    that the knowledge base lacks has a small gradient. A rejected cell is a true negative.
    """
    unlabeled_credit = (1 - _NEGATIVE_WEIGHT) * softplus(logits + log(1 - _LABEL_FREQUENCY))
    return torch.where(is_known, -logsigmoid(logits), softplus(logits) - unlabeled_credit * ~is_rejected)
