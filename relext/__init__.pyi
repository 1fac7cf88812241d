from .extractor import RelationExtractor as RelationExtractor
from .matrix.pair_matrix import PairMatrix as PairMatrix
from .output import write_facts as write_facts
from .parsing.cache import clear_cache as clear_cache
from .readers.corpus import Corpus as Corpus
