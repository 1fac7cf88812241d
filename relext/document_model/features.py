"""The frequent sparse features of entities and pairs, such as types, distances and paths of known facts."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from relext.document_model.segments import Segment
from relext.matrix.instances import PairInstances
from relext.matrix.sparse import FeatureMatrix, add_mirrored_rows
from relext.models.embedding_bag import normalize_bags

_MAX_FEATURE_COUNT, _MIN_OCCURRENCES = 4096, 20
_FEATURE_DROPOUT = 0.3
_INITIAL_STD = 0.1


class FeatureVocabulary(NamedTuple):
    entity_features: list[str]
    pair_features: list[str]

    @classmethod
    def from_instances(cls, instances: PairInstances) -> FeatureVocabulary:
        return cls(_list_top_features(instances.entity_features), _list_top_features(instances.pair_features))


class InstanceFeatures:
    """The features of `instances` that are in `vocabulary`."""

    def __init__(self, instances: PairInstances, vocabulary: FeatureVocabulary) -> None:
        entity_ids, pair_ids = ({name: index for index, name in enumerate(names)} for names in vocabulary)
        self._entity_rows = instances.entity_rows
        self._entities = instances.entity_features.reindex_columns(entity_ids)
        self._pairs = instances.pair_features.reindex_columns(pair_ids)

    def select_bags(self, segments: list[Segment]) -> tuple[csr_array, csr_array]:
        """Return the bags of the entities of `segments`, and of each pair followed by its reverse."""
        entity_rows = []
        for segment in segments:
            _, positions = np.unique(segment.pair_entities, return_index=True)
            entity_rows.append(self._entity_rows[segment.instance_indices].ravel()[positions])
        pairs = self._pairs[np.concatenate([segment.instance_indices for segment in segments])]
        entities = self._entities[np.concatenate(entity_rows)][:, ::2]
        return normalize_bags(entities), normalize_bags(add_mirrored_rows(pairs))


class FeatureEmbedding(nn.Module):
    """Sums the weighted embeddings of each row's features. Training drops features at random."""

    def __init__(self, feature_count: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(_INITIAL_STD * torch.randn(max(feature_count, 1), channels))

    def forward(self, bags: csr_array) -> Tensor:
        indices, offsets, weights = (
            torch.from_numpy(array).to(self.weight.device) for array in (bags.indices, bags.indptr, bags.data)
        )
        return nn.functional.embedding_bag(
            indices.long(),
            self.weight,
            offsets.long(),
            mode="sum",
            per_sample_weights=nn.functional.dropout(weights, _FEATURE_DROPOUT, self.training),
            include_last_offset=True,
        )


def _list_top_features(bags: FeatureMatrix) -> list[str]:
    counts = np.bincount(bags.cells.indices >> 1, minlength=len(bags.names))
    top_ids = np.argsort(-counts, kind="stable")[:_MAX_FEATURE_COUNT]
    return [bags.names[index] for index in top_ids if counts[index] >= _MIN_OCCURRENCES]
