"""The universal-schema matrix: entity pairs by surface patterns and knowledge-base relations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from kge_pyg.errors import InputError
from kge_pyg.options import check_arguments
from relext.knowledge_base import Fact
from relext.matrix.instances import PairInstances, split_by_direction
from relext.matrix.sparse import (
    AutoIndex,
    FeatureMatrix,
    FeatureMatrixBuilder,
    add_mirrored_rows,
    get_row_indices,
    make_binary_csr,
    make_binary_matrix,
)
from relext.patterns.notation import COOCCURRENCE_PATTERN, mirror_pattern

NO_FACTS = csr_array((0, 0), dtype=np.float32)


@check_arguments
@dataclass
class PairMatrix:
    """The universal-schema matrix of Riedel et al. 2013: entity pairs by patterns and relations.

    `cells[i, j]` is 1 if the pair `rows[i]` was observed with the pattern or relation `columns[j]`. Each
    pair is followed by its reverse, and each pattern by its mirrored form. Create a matrix with
    `from_cells` or `RelationExtractor.build_matrix`.

    Args:
        entities: The entity names.
        pairs: [pairs, 2] indices into `entities`. Pair `i` is row `2i`, and its reverse is row `2i + 1`.
        patterns: The patterns, with one row for each pair.
        relations: The relation names.
        facts: The binary [rows, relations] matrix of known facts.
        observations: The pair instances, and for each the row whose head is its first entity.

    >>> matrix = PairMatrix.from_cells([("Acme", "X buy Y", "Beta")], facts=[("Acme", "owns", "Beta")])
    >>> matrix.rows, matrix.columns
    ([('Acme', 'Beta'), ('Beta', 'Acme')], ['X buy Y', 'Y buy X', 'owns'])
    >>> matrix.cells.toarray().tolist()
    [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """

    entities: list[str]
    pairs: np.ndarray
    patterns: FeatureMatrix
    relations: list[str]
    facts: csr_array
    observations: tuple[PairInstances, np.ndarray] | None = None

    @classmethod
    @check_arguments
    def from_cells(cls, mentions: Iterable[Fact], facts: Iterable[Fact] = ()) -> PairMatrix:
        """Build a matrix from patterns that were extracted elsewhere.

        Args:
            mentions: (head, pattern, tail) rows. A pattern without X and Y is placed between them.
            facts: (head, relation, tail) rows.

        Returns:
            A matrix that `RelationExtractor.fit` accepts in place of a corpus.
        """
        entities = AutoIndex()
        patterns_by_pair: dict[tuple[int, int], list[str]] = {}
        for head, pattern, tail in mentions:
            if mirror_pattern(pattern) == pattern:
                pattern = f"X {pattern} Y"
            key = entities[head], entities[tail]
            if key[::-1] in patterns_by_pair:
                key, pattern = key[::-1], mirror_pattern(pattern)
            patterns_by_pair.setdefault(key, []).append(pattern)
        if not patterns_by_pair:
            raise InputError("A matrix needs at least one (head, pattern, tail) row.")
        patterns = FeatureMatrixBuilder()
        for pair_patterns in patterns_by_pair.values():
            patterns.add_row(*split_by_direction(pair_patterns))
        pairs = np.array(list(patterns_by_pair))
        return cls(list(entities), pairs, patterns.build_matrix(), [], NO_FACTS).with_facts(facts)

    def with_facts(self, facts: Iterable[Fact]) -> PairMatrix:
        """Return a matrix with the same patterns and other relation columns.

        Args:
            facts: (head, relation, tail) rows. Those whose pair is not in the matrix are ignored.
        """
        facts = list(facts)
        matrix = replace(self, relations=sorted({relation for _, relation, _ in facts}))
        return replace(matrix, facts=matrix.encode_facts(facts))

    @cached_property
    def instances(self) -> PairInstances:
        """The pair instances. A matrix that was not built from text has one for each pair."""
        return self.observations[0] if self.observations else PairInstances.from_patterns(self.patterns)

    @cached_property
    def instance_rows(self) -> np.ndarray:
        """For each instance, the row whose head is its first entity."""
        return self.observations[1] if self.observations else 2 * np.arange(len(self.pairs))

    @cached_property
    def first_documents(self) -> np.ndarray:
        """For each pair, the index of the first document that has it."""
        _, first_instances = np.unique(self.instance_rows // 2, return_index=True)
        return self.instances.document_indices[first_instances]

    @property
    def rows(self) -> list[tuple[str, str]]:
        """The (head, tail) names of each row."""
        return [(self.entities[head], self.entities[tail]) for head, tail in self.row_entities.tolist()]

    @cached_property
    def columns(self) -> list[str]:
        """The name of each column: the patterns, then the relations."""
        return list(map(self.get_column_name, range(self.relation_offset + len(self.relations))))

    def get_column_name(self, index: int) -> str:
        """Return `columns[index]` without building the whole list.

        Args:
            index: A column index.
        """
        if index >= self.relation_offset:
            return self.relations[index - self.relation_offset]
        name = self.patterns.names[index // 2]
        return mirror_pattern(name) if index % 2 else name

    @cached_property
    def cells(self) -> csr_array:
        """The binary [rows, columns] matrix."""
        return hstack([self.pattern_cells, self.facts], format="csr")

    @cached_property
    def pattern_cells(self) -> csr_array:
        """The pattern columns of `cells`."""
        return add_mirrored_rows(self.patterns.cells)

    @cached_property
    def row_entities(self) -> np.ndarray:
        """[rows, 2] indices into `entities`."""
        return np.stack([self.pairs, self.pairs[:, ::-1]], axis=1).reshape(-1, 2)

    @property
    def relation_offset(self) -> int:
        """The index of the first relation in `columns`."""
        return 2 * len(self.patterns.names)

    @cached_property
    def _row_index(self) -> tuple[dict[str, int], np.ndarray, np.ndarray]:
        keys = self.row_entities.astype(np.int64) @ np.array([len(self.entities), 1])
        order = np.argsort(keys, kind="stable")
        return {name: index for index, name in enumerate(self.entities)}, keys[order], order

    def find_rows(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """Return the row index of each pair, or -1 if it is absent.

        Args:
            pairs: (head, tail) names.
        """
        ids, keys, order = self._row_index
        entity_ids = np.array([[ids.get(name, -1) for name in pair] for pair in pairs], np.int64).reshape(
            -1, 2
        )
        query_keys = entity_ids @ np.array([len(self.entities), 1])
        positions = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
        return np.where((keys[positions] == query_keys) & (entity_ids >= 0).all(axis=1), order[positions], -1)

    def list_facts(self) -> list[Fact]:
        """Return the (head, relation, tail) names of the nonzero relation cells."""
        entity_ids = self.row_entities[get_row_indices(self.facts)].tolist()
        cells = zip(entity_ids, self.facts.indices.tolist(), strict=True)
        return [
            (self.entities[head], self.relations[relation], self.entities[tail])
            for (head, tail), relation in cells
        ]

    def encode_facts(self, facts: Sequence[Fact]) -> csr_array:
        """Return the binary [rows, relations] matrix of the given facts.

        Args:
            facts: (head, relation, tail) rows. Those with an absent pair or relation are ignored.
        """
        ids = {relation: index for index, relation in enumerate(self.relations)}
        rows = self.find_rows([(head, tail) for head, _, tail in facts])
        columns = np.array([ids.get(relation, -1) for _, relation, _ in facts], np.int64)
        is_present = (rows >= 0) & (columns >= 0)
        return make_binary_matrix(
            rows[is_present], columns[is_present], (2 * len(self.pairs), len(self.relations))
        )

    @cached_property
    def pattern_subset(self) -> tuple[PairMatrix, np.ndarray]:
        """The submatrix without the pairs that only co-occur, and the indices of its pairs in `pairs`."""
        cells = self.patterns.cells
        is_pattern_name = np.array([name != COOCCURRENCE_PATTERN for name in self.patterns.names], bool)
        is_pattern = is_pattern_name[cells.indices >> 1]
        cells = make_binary_matrix(get_row_indices(cells)[is_pattern], cells.indices[is_pattern], cells.shape)
        pair_indices = np.flatnonzero(np.diff(cells.indptr))
        patterns, facts = (
            FeatureMatrix(self.patterns.names, cells[pair_indices]),
            self.facts[get_pair_rows(pair_indices)],
        )
        return PairMatrix(
            self.entities, self.pairs[pair_indices], patterns, self.relations, facts
        ), pair_indices

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and the JSON names to store. The pair instances are omitted."""
        arrays = {"pairs": self.pairs}
        for name, cells in (("patterns", self.patterns.cells), ("facts", self.facts)):
            arrays |= {f"{name}.indices": cells.indices, f"{name}.indptr": cells.indptr}
        names = {"entities": self.entities, "patterns": self.patterns.names, "relations": self.relations}
        return arrays, names

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], names: dict[str, Any]) -> PairMatrix:
        """Restore a matrix.

        Args:
            arrays: The first result of `to_arrays`.
            names: Its second result.
        """
        patterns = make_binary_csr(
            arrays["patterns.indices"], arrays["patterns.indptr"], 2 * len(names["patterns"])
        )
        facts = make_binary_csr(arrays["facts.indices"], arrays["facts.indptr"], len(names["relations"]))
        return cls(
            names["entities"],
            arrays["pairs"],
            FeatureMatrix(names["patterns"], patterns),
            names["relations"],
            facts,
        )


def get_pair_rows(pairs: np.ndarray) -> np.ndarray:
    """Return the forward and the reverse row index of each pair index."""
    return (2 * pairs[:, None] + np.arange(2)).ravel()
