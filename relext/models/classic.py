"""The models of Riedel et al. 2013, "Relation Extraction with Matrix Factorization and Universal Schemas".

    F   pair embedding . column embedding
    N   the sum of the weights from the pair's other patterns to the column
    E   head embedding . the column's head embedding, plus the same for the tail

NF and NFE are sums of these terms. The BPR loss ranks an observed cell above a random row of its column.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import softplus

from relext.cells import MASKED_LOGIT
from relext.matrix.instances import PairInstances
from relext.matrix.pair_matrix import PairMatrix, get_pair_rows
from relext.matrix.sparse import get_row_indices, make_binary_csr
from relext.models.base import RelationModel, ScoreFunction, Supervision
from relext.models.embedding_bag import AdagradEmbeddingBag

_CHANNELS = 48
_BATCH_SIZE = 4096
_EPOCHS, _MIN_STEPS = 12, 200
_LEARNING_RATE, _L2, _L2_PER_EPOCH = 0.2, 0.01, 0.1


class ClassicModel(RelationModel):
    is_inductive = False
    neighbour_keys: Tensor
    bias: Tensor

    def __init__(self, terms: str) -> None:
        super().__init__()
        self.terms = terms

    def allocate_parameters(self, **config: Any) -> None:
        self._config = config
        # F and E both multiply an embedding of the row by an embedding of the column.
        sizes = {"pair": config["rows"]} if "F" in self.terms else {}
        self._sides = list(sizes) + (["head", "tail"] if "E" in self.terms else [])
        sizes |= {"entity": config["entities"]} if "E" in self.terms else {}
        tables = {name: AdagradEmbeddingBag(size, _CHANNELS, 0.05) for name, size in sizes.items()}
        tables |= {
            f"for_{side}": AdagradEmbeddingBag(config["columns"], _CHANNELS, 0.05) for side in self._sides
        }
        self.tables = torch.nn.ModuleDict(
            {**tables, "neighbours": AdagradEmbeddingBag(config["neighbours"], 1)}
        )
        self.register_buffer("neighbour_keys", torch.zeros(config["neighbours"], dtype=torch.long))
        self.register_buffer("bias", torch.zeros(config["columns"]))

    def get_config(self) -> dict[str, Any]:
        return self._config

    def estimate_training_bytes(self, matrix: PairMatrix) -> int:
        cells = matrix.pattern_subset[0].cells
        embedding_count = cells.shape[0] + len(matrix.entities) + 3 * cells.shape[1]
        cooccurrence_count = int(np.square(np.diff(cells.indptr), dtype=np.int64).sum())
        # Embeddings and accumulators of this and the previous fold, `_fit_bias`, and one batch's activations.
        vector_count = 4 * embedding_count + 3 * cells.nnz + 40 * _BATCH_SIZE
        return 4 * _CHANNELS * vector_count + 48 * cooccurrence_count

    def fit(
        self, matrix: PairMatrix, supervision: Supervision, rng: np.random.Generator, *, is_final: bool
    ) -> None:
        matrix, pairs = matrix.pattern_subset
        supervision = supervision.select_rows(get_pair_rows(pairs))
        observed = replace(matrix, facts=supervision.facts).cells
        row_count, column_count = observed.shape
        # Only patterns are neighbors, so that a pair's facts do not predict each other.
        cooccurrences = (matrix.pattern_cells.T @ observed).tocoo()
        is_weight = (cooccurrences.row != cooccurrences.col) & ("N" in self.terms)
        keys = np.sort(
            cooccurrences.row[is_weight].astype(np.int64) * column_count + cooccurrences.col[is_weight]
        )
        self.allocate_parameters(
            rows=row_count, columns=column_count, entities=len(matrix.entities), neighbours=len(keys)
        )
        self.neighbour_keys[:] = torch.from_numpy(keys)

        rows, columns = get_row_indices(observed), observed.indices
        if not len(rows):
            return
        step_count, batch_size = (
            max(_EPOCHS * len(rows) // _BATCH_SIZE, _MIN_STEPS),
            min(_BATCH_SIZE, 4 * len(rows)),
        )
        # In a small matrix each step covers all cells, and only a stronger penalty prevents overfitting.
        l2 = max(_L2, _L2_PER_EPOCH * batch_size / len(rows))
        # Relations are the prediction targets, so their cells get half of the samples.
        is_fact = columns >= matrix.relation_offset
        cumulative_weights = np.cumsum(np.where(is_fact, max(1, (~is_fact).sum() / max(is_fact.sum(), 1)), 1))
        tables = [module for module in self.modules() if isinstance(module, AdagradEmbeddingBag)]
        for step in range(step_count):
            cells = np.searchsorted(cumulative_weights, rng.random(batch_size) * cumulative_weights[-1])
            column, negative_row = columns[cells], rng.integers(row_count, size=batch_size)
            is_unobserved = observed[negative_row, column] == 0
            is_unobserved &= supervision.train_mask[negative_row] | (column < matrix.relation_offset)
            positive, negative = self._score_cells(
                matrix, np.append(rows[cells], negative_row), np.tile(column, 2)
            ).chunk(2)
            (softplus(negative - positive) @ torch.from_numpy(is_unobserved).float()).backward()
            for table in tables:
                table.apply_adagrad_step(
                    _LEARNING_RATE * (1 - step / step_count), l2=l2, initial_accumulator=0.1
                )
        self._fit_bias(matrix, rows, columns, rng.integers(row_count, size=len(rows)))

    @torch.no_grad()
    def _fit_bias(
        self, matrix: PairMatrix, rows: np.ndarray, columns: np.ndarray, negative_rows: np.ndarray
    ) -> None:
        """Center each column between its positives and negatives, since BPR ignores a column's offset."""
        midpoints = (
            self._score_cells(matrix, rows, columns) + self._score_cells(matrix, negative_rows, columns)
        ).numpy() / 2
        counts = np.bincount(columns, minlength=len(self.bias))
        self.bias[:] = torch.from_numpy(-np.bincount(columns, midpoints, len(self.bias)) / counts.clip(min=1))

    def _embed_rows(self, matrix: PairMatrix, side: str, rows: csr_array) -> Tensor:
        if side == "pair":
            return self.tables["pair"](rows)
        entities = matrix.row_entities[rows.indices, int(side == "tail")]
        return self.tables["entity"](
            csr_array((rows.data, entities, rows.indptr), (rows.shape[0], len(matrix.entities)))
        )

    def _score_cells(self, matrix: PairMatrix, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """Return the score of each (row, column)."""
        row_bags = _encode_one_hot(rows, 2 * len(matrix.pairs))
        column_bags = _encode_one_hot(columns, len(self.bias))
        neighbor_bags = self._build_neighbor_bags(matrix.pattern_cells[rows], columns)
        scores = self.tables["neighbours"](neighbor_bags)[:, 0]
        for side in self._sides:
            column_vectors = self.tables[f"for_{side}"](column_bags)
            scores = scores + (self._embed_rows(matrix, side, row_bags) * column_vectors).sum(1)
        return scores

    def _build_neighbor_bags(self, patterns: csr_array, columns: np.ndarray) -> csr_array:
        keys = self.neighbour_keys.numpy()
        query_keys = patterns.indices.astype(np.int64) * len(self.bias) + columns[get_row_indices(patterns)]
        positions = np.searchsorted(keys, query_keys)
        is_present = np.append(keys, -1)[positions] == query_keys
        return make_binary_csr(
            positions[is_present], np.append(0, is_present.cumsum())[patterns.indptr], max(len(keys), 1)
        )

    @torch.no_grad()
    def _score_all(self, matrix: PairMatrix, rows: csr_array, columns: np.ndarray) -> Tensor:
        """Score weighted sums of rows against `columns`. Every term is linear in the row."""
        keys, column_count = self.neighbour_keys.numpy(), len(self.bias)
        values = self.tables["neighbours"].get_buffer("weight").numpy()[: len(keys), 0]
        weights = csr_array((values, np.divmod(keys, column_count)), (matrix.relation_offset, column_count))[
            :, columns
        ]
        scores = torch.from_numpy((rows @ matrix.pattern_cells @ weights).toarray()) + self.bias[columns]
        for side in self._sides:
            column_vectors = self.tables[f"for_{side}"](_encode_one_hot(columns, column_count))
            scores += self._embed_rows(matrix, side, rows) @ column_vectors.T
        return scores

    def make_score_fn(self, instances: PairInstances, rows: np.ndarray, matrix: PairMatrix) -> ScoreFunction:
        relations = np.arange(matrix.relation_offset, len(self.bias))

        def score_instances(indices: np.ndarray) -> Tensor:
            directed_rows = np.stack([rows[indices], rows[indices] ^ 1], axis=1).ravel()
            scores = self._score_all(
                matrix, _encode_one_hot(directed_rows.clip(min=0), 2 * len(matrix.pairs)), relations
            )
            return scores.masked_fill(torch.from_numpy(directed_rows < 0)[:, None], MASKED_LOGIT)[None]

        return score_instances

    def score_implications(self, matrix: PairMatrix, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        rows = matrix.cells[:, sources].T.tocsr()
        rows.data /= np.diff(rows.indptr).astype(np.float32)[get_row_indices(rows)]
        return self._score_all(matrix, rows, targets).sigmoid().numpy()

    def score_column(self, matrix: PairMatrix, column: int) -> np.ndarray:
        row_count = 2 * len(matrix.pairs)
        scores = self._score_all(matrix, _encode_one_hot(np.arange(row_count), row_count), np.array([column]))
        return scores[:, 0].sigmoid().numpy()


def _encode_one_hot(indices: np.ndarray, column_count: int) -> csr_array:
    return make_binary_csr(indices, np.arange(len(indices) + 1), column_count)
