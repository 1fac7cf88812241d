"""The lower layers of a pretrained encoder. They are not trained, so a segment passes through them once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kge_pyg.errors import InputError
from kge_pyg.text.pretrained import PretrainedModel, use_fast_precision
from relext.document_model.segments import Segment

# These share the layer layout that `MentionEncoder` calls.
_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")


class EncodedSegment(NamedTuple):
    """A segment with the [tokens, channels] float16 states of its subword tokens.

    `token_sentences` is [tokens] sentence indices, and `mention_tokens` is [mentions, 2] token spans.
    """

    segment: Segment
    states: Tensor
    token_sentences: Tensor
    mention_tokens: Tensor


def remove_top_layers(model: PretrainedModel, layer_count: int) -> nn.ModuleList:
    """Remove the last `layer_count` layers from `model`, and return them."""
    config = model.module.config
    if config.model_type not in _MODEL_TYPES or config.num_hidden_layers <= layer_count:
        raise InputError(
            f"Expected an encoder of the type {', '.join(_MODEL_TYPES)} with more than {layer_count} layers "
            f"to fine-tune, but {model.reference.name!r} is a {config.model_type} model with "
            f"{config.num_hidden_layers}."
        )
    layers = model.module.encoder.layer
    model.module.encoder.layer = layers[:-layer_count]
    config.num_hidden_layers -= layer_count
    return nn.ModuleList(layers[-layer_count:])


@torch.no_grad()
def encode_segment(model: PretrainedModel, segment: Segment) -> EncodedSegment:
    """Run `model` on `segment`, without padding, in windows of at most `model.max_tokens` tokens."""
    tokenizer = model.tokenizer
    encoding = tokenizer(segment.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids = encoding["input_ids"] or [tokenizer.unk_token_id]
    offsets = np.array(encoding["offset_mapping"] or [(0, len(segment.text))])
    sentence_starts = np.searchsorted(offsets[:, 1], segment.sentence_starts, "right")
    states, spans = [], []
    for window in _split_windows(sentence_starts, len(ids), model.max_tokens - 2):
        inputs = torch.tensor([[tokenizer.cls_token_id, *ids[window], tokenizer.sep_token_id]])
        with use_fast_precision(model.device):
            states.append(model.module(inputs.to(model.device)).last_hidden_state[0].half().cpu())
        # The special tokens have empty spans at the window's two ends.
        spans += [offsets[window][0, [0, 0]], offsets[window], offsets[window][-1, [1, 1]]]
    starts, ends = np.vstack(spans).T
    first = np.searchsorted(ends, segment.mention_spans[:, 0], "right").clip(max=len(ends) - 1)
    last = np.maximum(np.searchsorted(starts, segment.mention_spans[:, 1]), first + 1)
    return EncodedSegment(
        segment,
        torch.cat(states),
        torch.from_numpy(np.searchsorted(segment.sentence_starts, starts, "right")),
        torch.from_numpy(np.stack([first, last], axis=1)),
    )


def _split_windows(sentence_starts: np.ndarray, token_count: int, max_tokens: int) -> list[slice]:
    """Return windows that end at a sentence boundary, unless a sentence is longer than `max_tokens`."""
    boundaries = np.append(sentence_starts, token_count)
    windows, start = [], 0
    while start < token_count:
        fitting = boundaries[(boundaries > start) & (boundaries <= start + max_tokens)]
        windows.append(slice(start, int(fitting[-1]) if len(fitting) else start + max_tokens))
        start = windows[-1].stop
    return windows
