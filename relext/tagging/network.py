"""A small span classifier over character n-grams, context words and parse features."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, pad

from relext.tagging.features import MAX_SPAN_LENGTH, EncodedChunk

_EMBEDDING_CHANNELS, _HIDDEN_CHANNELS = 24, 48
_WINDOW_OFFSETS = (-2, -1, 0, 1, 2)
# Dropping spellings makes the network rely on affixes and context, as it must for a new name.
_FEATURE_DROPOUT, _WORD_DROPOUT, _HIDDEN_DROPOUT = 0.5, 0.2, 0.2


class SpanClassifier(nn.Module):
    """Gives each span a logit for each type. The logit of "not a name" is 0."""

    def __init__(self, num_features: int, num_types: int) -> None:
        super().__init__()
        self.features = nn.EmbeddingBag(num_features, _EMBEDDING_CHANNELS, mode="sum", padding_idx=0)
        self.context = nn.Linear((len(_WINDOW_OFFSETS) + 1) * _EMBEDDING_CHANNELS, _HIDDEN_CHANNELS)
        self.boundaries = nn.Linear(2 * _HIDDEN_CHANNELS, 3 * _HIDDEN_CHANNELS)
        self.lengths = nn.Parameter(torch.zeros(MAX_SPAN_LENGTH + 1, _HIDDEN_CHANNELS))
        self.output = nn.Linear(_HIDDEN_CHANNELS, num_types)
        nn.init.normal_(self.features.weight, std=0.02)

    def forward(self, chunks: Sequence[EncodedChunk]) -> Tensor:
        """Return the log-probabilities [spans, 1 + types], where column 0 is "not a name"."""
        token_offsets = np.cumsum([0, *(len(chunk.heads) for chunk in chunks)])
        tokens = self._embed_tokens(chunks)
        heads = tokens.index_select(0, _concatenate([chunk.heads for chunk in chunks], token_offsets))
        window = [tokens.roll(offset, 0) for offset in _WINDOW_OFFSETS]
        hidden = self.context(torch.cat([*window, heads], dim=1)).relu()
        # One clear context, such as "X-induced", is evidence for every occurrence of the word.
        groups = _concatenate([chunk.group_indices for chunk in chunks], token_offsets)
        sums = torch.zeros_like(hidden).index_add(0, groups, hidden).index_select(0, groups)
        hidden = torch.cat([hidden, sums / groups.bincount()[groups, None]], dim=1)
        first, last, inner = self.boundaries(dropout(hidden, _HIDDEN_DROPOUT, self.training)).chunk(3, dim=1)
        starts, ends = _concatenate([chunk.spans for chunk in chunks], token_offsets).unbind(dim=1)
        totals, lengths = pad(inner.cumsum(0), (0, 0, 1, 0)), ends - starts
        spans = (
            first.index_select(0, starts)
            + last.index_select(0, ends - 1)
            + (totals.index_select(0, ends) - totals.index_select(0, starts)) / lengths[:, None]
            + self.lengths.index_select(0, lengths)
        )
        return pad(self.output(spans.relu()), (1, 0)).log_softmax(dim=1)

    def _embed_tokens(self, chunks: Sequence[EncodedChunk]) -> Tensor:
        bags = [bag for chunk in chunks for bag in chunk.word_features]
        sizes = np.array(list(map(len, bags)))
        weights = torch.from_numpy(np.repeat(sizes.astype(np.float32) ** -0.5, sizes))
        words = self.features(
            torch.from_numpy(np.concatenate(bags)),
            torch.from_numpy(sizes.cumsum() - sizes),
            dropout(weights, _FEATURE_DROPOUT, self.training),
        )
        word_offsets = np.cumsum([0, *(len(chunk.word_features) for chunk in chunks)])
        tokens = words.index_select(0, _concatenate([chunk.word_indices for chunk in chunks], word_offsets))
        if self.training:
            tokens = tokens * (torch.rand(len(tokens), 1) >= _WORD_DROPOUT)
        return tokens + self.features(torch.from_numpy(np.concatenate([c.token_features for c in chunks])))


def _concatenate(indices: list[np.ndarray], offsets: np.ndarray) -> Tensor:
    """Concatenate the index arrays of several chunks, each shifted by its offset."""
    return torch.from_numpy(np.concatenate([part + offsets[index] for index, part in enumerate(indices)]))
