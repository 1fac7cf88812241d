"""Score the relations of all the pairs of a segment.

An entity is the log-sum-exp of its mentions, and a pair's context is the tokens that both its entities attend
to (Zhou et al. 2021, "Document-Level Relation Extraction with Adaptive Thresholding and Localized Context
Pooling"). For two-hop facts, each pair (a, c) then receives the products of the pairs (a, b) and (b, c).
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize, one_hot

from relext.document_model.features import FeatureEmbedding, FeatureVocabulary, InstanceFeatures
from relext.document_model.frozen_encoder import EncodedSegment
from relext.document_model.mention_encoder import MentionEncoder

_FEATURE_CHANNELS, _PRODUCT_CHANNELS, _HIDDEN_CHANNELS, _HOP_CHANNELS = 64, 128, 256, 32
_DROPOUT = 0.1


class PairNetwork(nn.Module):
    def __init__(self, layers: nn.ModuleList, vocabulary: FeatureVocabulary, num_relations: int) -> None:
        super().__init__()
        self.encoder = MentionEncoder(layers)
        channels = self.encoder.channels
        self.entity_features = FeatureEmbedding(len(vocabulary.entity_features), _FEATURE_CHANNELS)
        self.pair_features = FeatureEmbedding(2 * len(vocabulary.pair_features), _FEATURE_CHANNELS)
        self.mention_input = nn.Linear(_FEATURE_CHANNELS, channels)
        self.mention_output = nn.Linear(2 * channels + _FEATURE_CHANNELS, _HIDDEN_CHANNELS)
        self.mention_norm = nn.LayerNorm(_HIDDEN_CHANNELS)
        self.arguments = nn.Linear(_HIDDEN_CHANNELS, 2 * (_HIDDEN_CHANNELS + _PRODUCT_CHANNELS))
        self.context = nn.Linear(channels, _HIDDEN_CHANNELS)
        self.pair = nn.Linear(_PRODUCT_CHANNELS + _FEATURE_CHANNELS, _HIDDEN_CHANNELS)
        self.hops = nn.Linear(_HIDDEN_CHANNELS, 2 * _HOP_CHANNELS)
        self.hop_norm = nn.LayerNorm(_HOP_CHANNELS)
        self.update = nn.Linear(_HIDDEN_CHANNELS + _HOP_CHANNELS, _HIDDEN_CHANNELS)
        self.relations = nn.Linear(_HIDDEN_CHANNELS, num_relations)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, batch: list[EncodedSegment], features: InstanceFeatures) -> Tensor:
        """Return the [2 * pairs, relations] logits of `batch`: each pair, then its reverse."""
        device = self.relations.weight.device
        to_tensor = partial(torch.as_tensor, dtype=torch.long, device=device)
        segments = [encoded.segment for encoded in batch]
        mention_entities = [to_tensor(segment.mention_entities) for segment in segments]
        pair_entities = [to_tensor(segment.pair_entities) for segment in segments]
        entity_counts = [int(segment.mention_entities.max()) + 1 for segment in segments]
        mention_counts = list(map(len, mention_entities))
        entity_indices = _concatenate_indices(mention_entities, entity_counts)
        pair_mentions = _concatenate_indices([to_tensor(s.pair_mentions) for s in segments], mention_counts)

        entity_bags, pair_bags = features.select_bags(segments)
        mention_features = self.entity_features(entity_bags).index_select(0, entity_indices)
        tokens = self.dropout(torch.cat([encoded.states.to(device).float() for encoded in batch]))
        mentions, attentions = self.encoder(batch, tokens, self.mention_input(mention_features))
        sums = torch.zeros(sum(entity_counts), mentions.shape[1], device=device)
        entities = sums.index_add(0, entity_indices, mentions.float().exp()).log()
        mentions = torch.cat([mentions, entities.index_select(0, entity_indices), mention_features], dim=1)
        as_head, as_tail = self.arguments(self.mention_norm(self.mention_output(mentions))).chunk(2, dim=1)
        sizes = [_HIDDEN_CHANNELS, _PRODUCT_CHANNELS]
        head, head_factor = as_head.index_select(0, pair_mentions.flatten()).split(sizes, dim=1)
        tail, tail_factor = as_tail.index_select(0, pair_mentions.flip(1).flatten()).split(sizes, dim=1)

        states = tokens.split([len(encoded.states) for encoded in batch])
        context = torch.cat(list(map(pool_context, attentions, states, mention_entities, pair_entities)))
        pair = self.pair(torch.cat([head_factor * tail_factor, self.pair_features(pair_bags)], dim=1))
        hidden = gelu(head + tail + pair + self.context(context).repeat_interleave(2, dim=0))
        hops = self.hops(hidden).split([2 * len(pairs) for pairs in pair_entities])
        paths = self.hop_norm(torch.cat(list(map(sum_two_hop_paths, hops, pair_entities, entity_counts))))
        hidden = hidden + gelu(self.update(torch.cat([hidden, paths], dim=1)))
        return self.relations(self.dropout(hidden)).float()


def pool_context(
    attention: Tensor, tokens: Tensor, mention_entities: Tensor, pair_entities: Tensor
) -> Tensor:
    """Return [pairs, channels] means of `tokens`, weighted by the product of both entities' attention.

    `attention` is [heads, mentions, tokens]. An entity's attention is the sum over its mentions.
    """
    by_entity = (one_hot(mention_entities).T.to(attention.dtype) @ attention).permute(2, 1, 0).contiguous()
    products = (by_entity @ by_entity.mT).flatten(1)
    weights = products.T.index_select(0, pair_entities[:, 0] * by_entity.shape[1] + pair_entities[:, 1])
    return normalize(weights, p=1, dim=1) @ tokens


def sum_two_hop_paths(hops: Tensor, pair_entities: Tensor, entity_count: int) -> Tensor:
    """Return `sum(first[a, b] * second[b, c] for b)` for each directed pair (a, c).

    `hops` is [2 * pairs, 2 * channels]: `first` and `second` of each pair, then of its reverse.
    """
    cells = (pair_entities * entity_count + pair_entities.flip(1)).flatten()
    dense = hops.new_zeros(entity_count**2, hops.shape[1]).index_copy(0, cells, hops)
    first, second = dense.T.contiguous().unflatten(1, (entity_count, entity_count)).chunk(2)
    return (first @ second).flatten(1).T.index_select(0, cells)


def _concatenate_indices(indices: list[Tensor], counts: list[int]) -> Tensor:
    """Concatenate each segment's indices into its own `counts[i]` rows, as indices into all the rows."""
    offsets = np.cumsum([0, *counts[:-1]]).tolist()
    return torch.cat([local + offset for local, offset in zip(indices, offsets, strict=True)])
