"""The negatives that are given for each triple, as in OGB, resolved to the graph's ids."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.vocabulary import Vocabulary
from kge_pyg.errors import InputError
from kge_pyg.ops.checks import check_ids, describe_value
from kge_pyg.ops.filter_index import Side, convert_to_queries
from kge_pyg.predictor.evaluation_set import EvaluationSet

_PADDING_ID = -1


def resolve_negative_rows(evaluation_set: EvaluationSet, side: Side, rows: Any) -> Tensor:
    """Return ids [triples, negatives], padded with -1, from a matrix of ids or from rows of names."""
    name, triples, entities = f"{side}_candidates", evaluation_set.triples, evaluation_set.graph.entities
    if len(rows) != len(triples):
        raise InputError(
            f"Expected a row of negatives in '{name}' for each of the {len(triples)} triples of the "
            f"{evaluation_set.source}, got {len(rows)} rows. For one set of candidates, pass a flat list."
        )
    if isinstance(rows, list | tuple) and isinstance(rows[0], Tensor):
        rows = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=_PADDING_ID)
    if is_id_array(rows):
        ids = convert_to_id_tensor(name, rows)
        if evaluation_set.within_types:
            ids = convert_node_indices(name, entities, ids, convert_to_queries(triples, side)[2])
        check_ids(name, ids[ids != _PADDING_ID], evaluation_set.predictor.num_entities)
    else:
        ids = _resolve_name_rows(name, entities, np.asarray(rows) if hasattr(rows, "shape") else rows)
    if not (has_negatives := (ids != _PADDING_ID).any(dim=1)).all():
        raise InputError(f"Row {int(has_negatives.int().argmin())} of '{name}' has no negatives.")
    return ids


def is_id_array(value: Any) -> bool:
    """Return whether `value` is a tensor or a numeric array, as opposed to names."""
    return isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def convert_to_id_tensor(name: str, value: Tensor | np.ndarray) -> Tensor:
    """Return an integer matrix as int64, on the CPU."""
    ids = value if isinstance(value, Tensor) else torch.from_numpy(value.copy())
    if ids.dim() != 2 or ids.is_floating_point() or ids.dtype == torch.bool:
        raise InputError(f"Expected '{name}' to be a matrix of integer ids, got {describe_value(ids)}.")
    return ids.cpu().long()


def convert_node_indices(name: str, entities: Vocabulary, indices: Tensor, answers: Tensor) -> Tensor:
    """Map each row of `indices`, which count within the node type of its answer, to entity ids."""
    type_ids, ids = torch.from_numpy(entities.type_ids), indices.clone()
    row_types = type_ids[answers].where(answers >= 0, -2)
    for type_id in type_ids[answers[answers >= 0]].unique():
        members = (type_ids == type_id).nonzero()[:, 0]
        mask = (row_types == type_id)[:, None] & (indices != _PADDING_ID)
        check_ids(name, indices[mask], len(members))
        ids[mask] = members[indices[mask]]
    return ids


def _resolve_name_rows(name: str, entities: Vocabulary, rows: Any) -> Tensor:
    if any(isinstance(row, str) or not hasattr(row, "__len__") for row in rows):
        raise InputError(f"Expected each item of '{name}' to be a row of names, as the first one is.")
    lengths, names = np.array(list(map(len, rows))), [str(item) for row in rows for item in row]
    indices = entities.find_indices(names)
    for index in np.flatnonzero(indices < 0):
        indices[index] = entities.index(names[index])
    ids = np.full((len(rows), lengths.max()), _PADDING_ID)
    ids[np.arange(lengths.max()) < lengths[:, None]] = indices
    return torch.from_numpy(ids)
