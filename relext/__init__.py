"""Relation extraction from raw text, with a knowledge base as the only supervision."""

from typing import TYPE_CHECKING

from kge_pyg.lazy import lazy_exports

if TYPE_CHECKING:
    from .corpus import Corpus as Corpus
    from .extractor import RelationExtractor as RelationExtractor
    from .matrix.pair_matrix import PairMatrix as PairMatrix
    from .output.writing import write_facts as write_facts

_HOMES = {
    "Corpus": ".corpus",
    "PairMatrix": ".matrix.pair_matrix",
    "RelationExtractor": ".extractor",
    "write_facts": ".output.writing",
}
__all__ = list(_HOMES)
__getattr__ = lazy_exports(__name__, _HOMES)
