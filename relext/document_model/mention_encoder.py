"""The fine-tuned top layers of a pretrained encoder, applied to mentions only.

A mention is one position, which attends to the frozen token states and to the other mentions. The tokens
are not updated, so a step costs about a quarter of what the same layers cost on every token.
"""

from typing import Any

import torch
from torch import Tensor, nn

from relext.document_model.frozen_encoder import EncodedSegment

_DISTANCE_BOUNDARIES = (1, 2, 3, 4, 5, 7, 10, 14, 20, 32, 64)
# A signed distance, within the sentence or outside it; and one bucket for coreferent mentions.
_SIGNED_BUCKET_COUNT = 2 * len(_DISTANCE_BOUNDARIES) + 1
_COREFERENCE_BUCKET = 2 * _SIGNED_BUCKET_COUNT
# Multiplies the effective learning rate of the attention bias, whose useful values are large.
_BIAS_SCALE = 8.0


class MentionEncoder(nn.Module):
    """BERT layers with a learned attention bias for the relative position of a mention and a key."""

    def __init__(self, layers: nn.ModuleList) -> None:
        super().__init__()
        self.layers = layers
        attention: Any = layers[0].get_submodule("attention.self")
        self.head_count: int = attention.num_attention_heads
        self.channels: int = attention.all_head_size
        # The heads start with a range of preferences for nearby keys, from none to strong.
        distances = (torch.arange(_SIGNED_BUCKET_COUNT) - len(_DISTANCE_BOUNDARIES)).abs().float()
        distances = torch.cat([distances, distances + 2, torch.zeros(1)])
        slopes = torch.linspace(0, 0.5, self.head_count)
        self.position_bias = nn.Parameter(-slopes[:, None] * distances / _BIAS_SCALE)

    def forward(
        self, segments: list[EncodedSegment], tokens: Tensor, mention_offsets: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the [mentions, channels] states, and each segment's [heads, mentions, tokens] attention.

        `tokens` and `mention_offsets`, which is added to the mean of a mention's tokens, have the rows of
        all `segments`. Only attention is computed segment by segment, so nothing is padded.
        """
        token_counts = [len(segment.states) for segment in segments]
        mention_counts = [len(segment.mention_tokens) for segment in segments]
        biases, means = [], []
        for segment, states in zip(segments, tokens.split(token_counts), strict=True):
            buckets, is_inside = (tensor.to(tokens.device) for tensor in compute_position_buckets(segment))
            bias = (_BIAS_SCALE * self.position_bias).index_select(1, buckets.flatten())
            biases.append(bias.unflatten(1, buckets.shape))
            means.append((is_inside / is_inside.sum(dim=1, keepdim=True)) @ states)
        mentions = torch.cat(means) + mention_offsets

        def split_heads(states: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
            return states.unflatten(1, (self.head_count, -1)).transpose(0, 1).split(counts, dim=1)

        def project_sequences(projection: nn.Module) -> list[Tensor]:
            parts = (
                split_heads(projection(tokens), token_counts),
                split_heads(projection(mentions), mention_counts),
            )
            return [torch.cat(pair, dim=1) for pair in zip(*parts, strict=True)]

        layer: Any
        for layer in self.layers:
            attention = layer.attention.self
            queries = split_heads(attention.query(mentions) * attention.scaling, mention_counts)
            weights = [
                torch.baddbmm(bias, query, key.mT).softmax(dim=-1)
                for bias, query, key in zip(biases, queries, project_sequences(attention.key), strict=True)
            ]
            outputs = list(map(torch.bmm, weights, project_sequences(attention.value)))
            mentions = layer.attention.output(torch.cat(outputs, dim=1).transpose(0, 1).flatten(1), mentions)
            mentions = layer.output(layer.intermediate(mentions), mentions)
        return mentions, [weight[..., :count] for weight, count in zip(weights, token_counts, strict=True)]


def compute_position_buckets(segment: EncodedSegment) -> tuple[Tensor, Tensor]:
    """Return the [mentions, tokens + mentions] bias buckets, and which tokens are inside each mention."""
    token_count = len(segment.states)
    starts, ends = segment.mention_tokens.unbind(dim=1)
    keys = torch.cat([torch.arange(token_count), starts])
    distances = keys - keys.clamp(starts[:, None], ends[:, None] - 1)
    magnitudes = torch.bucketize(distances.abs(), torch.tensor(_DISTANCE_BOUNDARIES), right=True)
    is_other_sentence = segment.token_sentences[starts, None] != segment.token_sentences[keys]
    buckets = (
        len(_DISTANCE_BOUNDARIES) + distances.sign() * magnitudes + _SIGNED_BUCKET_COUNT * is_other_sentence
    )
    entities = torch.from_numpy(segment.segment.mention_entities)
    buckets[:, token_count:].masked_fill_(entities[:, None] == entities, _COREFERENCE_BUCKET)
    return buckets, distances[:, :token_count] == 0
