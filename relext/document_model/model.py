"""The trained document model: frozen lower layers, shared by an ensemble of fine-tuned networks."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kge_pyg.memory import require_memory
from kge_pyg.ops.devices import use_single_thread
from kge_pyg.text.pretrained import PretrainedModel
from relext.document_model.features import FeatureVocabulary, InstanceFeatures
from relext.document_model.frozen_encoder import encode_segment
from relext.document_model.network import PairNetwork
from relext.matrix.instances import PairInstances
from relext.matrix.pair_matrix import get_pair_rows

type LogitFunction = Callable[[np.ndarray], Tensor]
"""Maps n instance indices to [2n, relations] logits: each instance, then its reverse."""

FINE_TUNED_LAYER_COUNT = 2


@dataclass
class DocumentModel:
    """`encoder` has only the frozen layers. The model's logit is the mean over `networks`."""

    encoder: PretrainedModel
    vocabulary: FeatureVocabulary
    networks: list[PairNetwork]

    @property
    def relation_count(self) -> int:
        return self.networks[0].relations.out_features

    def make_score_fn(self, instances: PairInstances) -> LogitFunction:
        """Prepare `instances`. Each segment is scored alone and once, when it is first needed."""
        require_memory(
            2 * 2 * len(instances) * self.relation_count,
            f"Scoring {len(instances):,} entity pairs and {self.relation_count:,} relations",
            "Use fewer or shorter documents, or fewer relations.",
        )
        features = InstanceFeatures(instances, self.vocabulary)
        segment_indices, pair_indices = np.empty((2, len(instances)), np.int32)
        for index, segment in enumerate(instances.segments):
            segment_indices[segment.instance_indices] = index
            pair_indices[segment.instance_indices] = np.arange(len(segment.instance_indices))

        @cache
        @torch.no_grad()
        def score_segment(index: int) -> Tensor:
            batch = [encode_segment(self.encoder, instances.segments[index])]
            return torch.stack([network(batch, features) for network in self.networks]).mean(dim=0).half()

        def score_instances(indices: np.ndarray) -> Tensor:
            logits = torch.empty(2 * len(indices), self.relation_count)
            for index in np.unique(segment_indices[indices]).tolist():
                positions = np.flatnonzero(segment_indices[indices] == index)
                rows = get_pair_rows(pair_indices[indices[positions]])
                logits[get_pair_rows(positions)] = score_segment(index)[rows].float()
            return logits

        return score_instances

    def to_stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return all the weights and a JSON document, from which `from_stored` needs no download."""
        encoder, encoder_weights = self.encoder.to_stored()
        document = {
            "encoder": encoder,
            "vocabulary": self.vocabulary._asdict(),
            "network_count": len(self.networks),
            "relation_count": self.relation_count,
        }
        weights = {f"encoder.{name}": value for name, value in encoder_weights.items()}
        state = nn.ModuleList(self.networks).state_dict(prefix="networks.")
        return weights | {name: value.numpy() for name, value in state.items()}, document

    @classmethod
    @use_single_thread()  # a process that spaCy forks would deadlock on torch's thread pool
    def from_stored(cls, weights: dict[str, np.ndarray], document: dict[str, Any]) -> DocumentModel:
        """Rebuild the model that `to_stored` described."""

        def select_weights(prefix: str) -> dict[str, np.ndarray]:
            return {
                name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)
            }

        encoder = PretrainedModel.from_stored(document["encoder"], select_weights("encoder."))
        vocabulary = FeatureVocabulary(**document["vocabulary"])
        layers = nn.ModuleList(
            deepcopy(encoder.module.encoder.layer[0]) for _ in range(FINE_TUNED_LAYER_COUNT)
        )
        with torch.random.fork_rng(devices=[]):
            template = PairNetwork(layers, vocabulary, document["relation_count"]).eval()
        networks = [deepcopy(template) for _ in range(document["network_count"])]
        state = {name: torch.from_numpy(value) for name, value in select_weights("networks.").items()}
        nn.ModuleList(networks).load_state_dict(state)
        return cls(encoder, vocabulary, networks)
