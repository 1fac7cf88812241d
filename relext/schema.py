"""Queries about a trained model's patterns, paraphrases, implications and pairs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from kge_pyg.data.vocabulary import Vocabulary
from kge_pyg.errors import InputError
from kge_pyg.options import accept_options
from relext.knowledge_base import KnowledgeBase
from relext.matrix.pair_matrix import PairMatrix
from relext.options import ImplicationOptions, ListOptions, QueryOptions
from relext.patterns.notation import normalize_pattern, orient_pattern

if TYPE_CHECKING:
    from relext.models.base import RelationModel

_MAX_COMPARED_COLUMNS = 3000
_MAX_COMPARED_PAIRS = 2000
_MIN_ASYMMETRY = 0.2
_MIN_SCORE = 0.02


class Schema:
    """Queries about the columns of the training matrix, available as `RelationExtractor.schema`.

    A column is a relation or a pattern. `X buy stake in Y`, `buy stake in` and `bought a stake in` name the
    same pattern. A score is the probability that a pair is *observed* with a column, which is lower than
    the probability that the fact is true.

    Args:
        model: The trained model.
        matrix: Its training matrix.
        knowledge_base: The source of labels and rejected facts.
        lemmatize_text: Lemmatizes a pattern that the user typed.
    """

    def __init__(
        self,
        model: RelationModel,
        matrix: PairMatrix,
        knowledge_base: KnowledgeBase,
        lemmatize_text: Callable[[str], str],
    ) -> None:
        self._model = model
        self._matrix = matrix
        self._knowledge_base = knowledge_base
        self._lemmatize_text = lemmatize_text
        self._counts = np.bincount(matrix.cells.indices, minlength=matrix.cells.shape[1])

    @accept_options(ListOptions)
    def patterns(self, relation: str, options: ListOptions) -> pl.DataFrame:
        """List the patterns that express a relation.

        Args:
            relation: A relation's name or label.

        Returns:
            Each `pattern` with its `score`, its number of `pairs`, and how many of those are `known` facts.
        """
        column, matrix = self._find_column(relation), self._matrix
        candidates = np.flatnonzero(self._counts[: matrix.relation_offset])
        candidates = candidates[candidates != column]
        scores = self._model.score_implications(matrix, candidates, np.array([column]))[:, 0]
        known = (matrix.cells[:, [column]].T @ matrix.cells).toarray()[0].astype(int)
        counts = self._counts[candidates]
        # Shrink the scores of rare patterns.
        top_indices = _find_top_indices(
            np.where(scores > _MIN_SCORE, scores * counts / (counts + 5), 0), options.top
        )
        top_columns = candidates[top_indices]
        return pl.DataFrame(
            {
                "pattern": self._get_column_names(top_columns),
                "score": scores[top_indices],
                "pairs": counts[top_indices],
                "known": known[top_columns],
            }
        )

    @accept_options(ListOptions)
    def paraphrases(self, column: str, options: ListOptions) -> pl.DataFrame:
        """List the patterns and relations that imply the same columns as `column`.

        Args:
            column: A relation or a pattern.

        Returns:
            Each `column` with its `kind`, its cosine similarity as `score`, and its number of `pairs`.
        """
        column_index = self._find_column(column)
        others = self._frequent_columns[self._frequent_columns != column_index]
        profiles = self._compute_profiles(np.append(others, column_index))
        scores = profiles[:-1] @ profiles[-1]
        top_indices = _find_top_indices(scores, options.top)
        kinds = np.where(others[top_indices] < self._matrix.relation_offset, "pattern", "relation").tolist()
        columns = {
            "column": self._get_column_names(others[top_indices]),
            "kind": pl.Series(kinds, dtype=pl.String),
        }
        return pl.DataFrame(
            {**columns, "score": scores[top_indices], "pairs": self._counts[others[top_indices]]}
        )

    @accept_options(ImplicationOptions)
    def implications(self, options: ImplicationOptions) -> pl.DataFrame:
        """List the columns that imply another column, but are not implied by it.

        Returns:
            `premise`, `conclusion`, the `forward` and `backward` probabilities, and the `pairs` with both.
        """
        frequent = self._frequent_columns
        forward = self._model.score_implications(self._matrix, frequent, frequent)
        cells = self._matrix.cells[:, frequent]
        joint_counts = (cells.T @ cells).toarray()
        asymmetry = forward - forward.T
        # Each implication also holds for the mirrored columns, and is listed once.
        is_listed = np.array([not orient_pattern(name)[1] for name in self._get_column_names(frequent)], bool)
        ranking_scores = np.where(
            (forward >= options.min_score) & (asymmetry >= _MIN_ASYMMETRY) & is_listed[:, None], asymmetry, 0
        )
        premise, conclusion = np.divmod(
            _find_top_indices((ranking_scores * joint_counts / (joint_counts + 5)).ravel(), options.top),
            len(frequent),
        )
        return pl.DataFrame(
            {
                "premise": self._get_column_names(frequent[premise]),
                "conclusion": self._get_column_names(frequent[conclusion]),
                "forward": forward[premise, conclusion],
                "backward": forward[conclusion, premise],
                "pairs": joint_counts[premise, conclusion].astype(int),
            }
        )

    @accept_options(QueryOptions)
    def query(self, column: str, options: QueryOptions) -> pl.DataFrame:
        """List the training pairs that most probably have `column`, but were not observed with it.

        Args:
            column: A relation or a pattern.

        Returns:
            `head`, `tail`, `score`, and up to five columns that the pair was `seen_with`.
        """
        column_index, matrix = self._find_column(column), self._matrix
        scores = self._model.score_column(matrix, column_index)
        scores[matrix.cells[:, [column_index]].nonzero()[0]] = options.include_known
        if column_index >= matrix.relation_offset:
            rejected = matrix.encode_facts(self._knowledge_base.rejected)
            scores[rejected[:, [column_index - matrix.relation_offset]].nonzero()[0]] = 0
        top_indices = _find_top_indices(np.where(scores > _MIN_SCORE, scores, 0), options.top)
        return self._build_pair_frame(top_indices, scores[top_indices])

    @accept_options(ListOptions)
    def similar_pairs(self, head: str, tail: str, options: ListOptions) -> pl.DataFrame:
        """List the training pairs whose columns have the same implications as those of one pair.

        Args:
            head: The pair's first entity.
            tail: Its second entity.

        Returns:
            The columns of `query`, with the cosine similarity as `score`.
        """
        matrix, labels = self._matrix, self._knowledge_base.labels
        entities = Vocabulary(matrix.entities, [labels.get(name) for name in matrix.entities])
        head, tail = (matrix.entities[entities.index(name)] for name in (head, tail))
        row = matrix.find_rows([(head, tail)])[0]
        if row < 0:
            raise InputError(f"No pattern links {head!r} and {tail!r} in the training corpus.")
        columns = np.union1d(self._frequent_columns, matrix.cells[[row]].indices)
        cells, profiles = matrix.cells[:, columns], self._compute_profiles(columns)
        query_profile = _normalize_rows(cells[[row]] @ profiles)[0]
        approximate_scores = cells @ (profiles @ query_profile) / np.diff(cells.indptr).clip(min=1) ** 0.5
        approximate_scores[row] = 0
        shortlist = _find_top_indices(approximate_scores, max(_MAX_COMPARED_PAIRS, options.top))
        scores = _normalize_rows(cells[shortlist] @ profiles) @ query_profile
        top_indices = _find_top_indices(scores, options.top)
        return self._build_pair_frame(shortlist[top_indices], scores[top_indices])

    @cached_property
    def _frequent_columns(self) -> np.ndarray:
        return np.sort(_find_top_indices(self._counts, _MAX_COMPARED_COLUMNS))

    def _compute_profiles(self, columns: np.ndarray) -> np.ndarray:
        """Return a unit vector for each column, of the probabilities that it implies each frequent column."""
        targets = np.union1d(self._frequent_columns, columns)
        probabilities = self._model.score_implications(self._matrix, columns, targets)
        probabilities[np.arange(len(columns)), np.searchsorted(targets, columns)] = 1
        return _normalize_rows(np.sqrt((probabilities - _MIN_SCORE).clip(min=0)))

    def _get_column_names(self, columns: np.ndarray) -> pl.Series:
        return pl.Series(list(map(self._matrix.get_column_name, columns.tolist())), dtype=pl.String)

    def _build_pair_frame(self, rows: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
        matrix = self._matrix
        heads, tails = ([matrix.entities[index] for index in ids] for ids in matrix.row_entities[rows].T)
        observed_columns = [self._get_column_names(matrix.cells[[row]].indices[:5]).to_list() for row in rows]
        schema: dict[str, Any] = {
            "head": pl.String,
            "tail": pl.String,
            "score": pl.Float32,
            "seen_with": pl.List(pl.String),
        }
        return self._knowledge_base.add_label_columns(
            pl.DataFrame([heads, tails, scores, observed_columns], schema, orient="col")
        )

    def _find_column(self, name: str) -> int:
        matrix, labels = self._matrix, self._knowledge_base.relation_labels
        if name in matrix.relations:
            return matrix.relation_offset + matrix.relations.index(name)
        for index, relation in enumerate(matrix.relations, start=matrix.relation_offset):
            if name.casefold() in (relation.casefold(), labels.get(relation, relation).casefold()):
                return index
        observed = np.flatnonzero(self._counts)
        observed = observed[np.argsort(-self._counts[observed], kind="stable")]
        names = self._get_column_names(observed).to_list()
        if name in names:
            return int(observed[names.index(name)])
        keys = {normalize_pattern(name), normalize_pattern(self._lemmatize_text(name))}
        for column, column_name in zip(observed.tolist(), names, strict=True):
            if normalize_pattern(column_name) in keys:
                return column
        return int(observed[Vocabulary(list(dict.fromkeys(names)), kind="relation or pattern").index(name)])


def _find_top_indices(scores: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of the `top` highest positive scores, in descending order."""
    positive = np.flatnonzero(scores > 0)
    return positive[np.argsort(-scores[positive], kind="stable")[:top]]


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
