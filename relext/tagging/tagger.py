"""A trained tagger, which finds the names that the dictionary lacks."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relext.parsing.document import Parse
from relext.tagging.features import ChunkEncoder, split_chunks

if TYPE_CHECKING:
    from relext.tagging.network import SpanClassifier

# Low, because a missed name loses its facts, while the relation model can reject a false one.
_MIN_PROBABILITY = 0.2


class TaggedSpan(NamedTuple):
    """A token span, its most probable type, and its probability of being a name."""

    start: int
    end: int
    entity_type: str
    probability: float


@dataclass(eq=False)
class Tagger:
    """It does not import torch until it tags a document.

    Args:
        weights: The state of the `SpanClassifier`.
        features: The feature vocabulary, in the order of its embeddings.
        types: The learned types. "" is the type of a dictionary that has neither types nor facts.
        common_noun_types: The `types` whose names are mostly in lowercase, which NER cannot classify.
        role_types: The type of an entity that has this role and no declared type.
        is_exhaustive: Whether the relations join only `common_noun_types`, so other names are irrelevant.
    """

    weights: dict[str, np.ndarray]
    features: list[str]
    types: list[str]
    common_noun_types: list[str]
    role_types: dict[str, str]
    is_exhaustive: bool

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        document = self.__getstate__()
        return document.pop("weights"), document

    @classmethod
    def from_stored(cls, weights: dict[str, np.ndarray], document: dict[str, Any]) -> Tagger:
        return cls(weights, **document)

    def tag_spans(self, parse: Parse) -> list[TaggedSpan]:
        """Return the spans that may be names. They can overlap."""
        import torch

        from kge_pyg.ops.devices import use_single_thread

        tagged = []
        for chunk in split_chunks(parse):
            encoded = self._encoder.encode_chunk(chunk)
            with torch.inference_mode(), use_single_thread():
                probabilities = self._network([encoded])[:, 1:].exp().numpy()
            totals = probabilities.sum(axis=1)
            for index in np.flatnonzero(totals >= _MIN_PROBABILITY):
                start, end = (encoded.spans[index] + chunk.tokens.start).tolist()
                entity_type = self.types[probabilities[index].argmax()]
                tagged.append(TaggedSpan(start, end, entity_type, float(totals[index])))
        return tagged

    @cached_property
    def _encoder(self) -> ChunkEncoder:
        return ChunkEncoder({feature: index for index, feature in enumerate(self.features)})

    @cached_property
    def _network(self) -> SpanClassifier:
        import torch

        from relext.tagging.network import SpanClassifier

        with torch.random.fork_rng(devices=[]):
            network = SpanClassifier(len(self.features), len(self.types))
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network.eval()
