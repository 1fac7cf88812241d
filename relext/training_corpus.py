"""Access to the training documents after the matrix is built."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from relext.cells import get_row_entities
from relext.entailment.premises import Premise, build_premise
from relext.evidence import select_mentions
from relext.knowledge_base import KnowledgeBase
from relext.matrix.pair_matrix import PairMatrix
from relext.matrix.pairs import DocumentPairs, find_pairs
from relext.parsing.spool import ParseSpool


@dataclass
class TrainingCorpus:
    """The documents that `matrix` was built from with `knowledge_base`.

    Instance row `2i` is the instance `i` in order of first mention, and `2i + 1` is its reverse.
    """

    parses: ParseSpool
    matrix: PairMatrix
    knowledge_base: KnowledgeBase

    def get_matrix_rows(self, instance_rows: np.ndarray) -> np.ndarray:
        return self.matrix.instance_rows[instance_rows // 2] ^ (instance_rows % 2)

    def read_documents(
        self, indices: Iterable[int], knowledge_base: KnowledgeBase
    ) -> Iterator[DocumentPairs]:
        for document_id, parse in self.parses.read_parses(indices):
            yield find_pairs(document_id, parse, knowledge_base)

    def find_premises(self, instance_rows: np.ndarray) -> dict[int, Premise]:
        """Return the premise of each instance row that has one: that of its shortest pattern."""
        matrix, premises = self.matrix, {}
        document_indices = matrix.instances.document_indices[instance_rows // 2]
        for document_index in np.unique(document_indices).tolist():
            (document,) = self.read_documents([document_index], self.knowledge_base)
            pairs = {
                (document.entities[p.first].name, document.entities[p.second].name): p for p in document.pairs
            }
            for row in instance_rows[document_indices == document_index].tolist():
                first, second = matrix.row_entities[matrix.instance_rows[row // 2]]
                pair = pairs[matrix.entities[first], matrix.entities[second]]
                _, *mentions = select_mentions(pair, bool(row % 2), lambda patterns: [0.0] * len(patterns))
                premise = build_premise(*get_row_entities([(document, pair)], row % 2), mentions)
                if pair.statements and premise:
                    premises[row] = premise
        return premises
