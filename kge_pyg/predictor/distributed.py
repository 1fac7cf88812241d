"""What `fit`, `save` and `load` do under `torchrun`. A sharded entity table is stored in its shards."""

from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import load_file
from torch import Tensor

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.errors import InputError
from kge_pyg.files.model_directory import ModelDirectory
from kge_pyg.nn.link_predictor import LinkPredictor
from kge_pyg.nn.predictor import Predictor
from kge_pyg.nn.sharded import ShardedPredictor, ShardedTable
from kge_pyg.ops.workers import Workers
from kge_pyg.predictor.fit_options import FitOptions
from kge_pyg.predictor.identity import compute_graph_checksum

_TABLE_KEY = "encoder.weight"
_ROWS_PER_READ = 1 << 14


def check_distributable(graph: KnowledgeGraph, options: FitOptions, workers: Workers) -> None:
    """Raise `InputError` unless `workers` can train this model together."""
    if workers.count == 1:
        return
    if options.start is not None or options.has_built_module:
        raise InputError(
            "Workers can train only a new model whose scorer and encoder are given by name or class. Train "
            "from an earlier model, or a module that you built, in one process."
        )
    if options.negative_sampler is not None:
        raise InputError("Each worker samples its own shard, so negative_sampler needs a single process.")
    if min(len(graph.train) // 2, graph.num_entities) < workers.count:
        raise InputError(f"{graph} is too small to partition among {workers.count} workers.")
    if len(set(workers.gather_objects(compute_graph_checksum(graph)))) > 1:
        raise InputError("The workers have read different graphs. Give each the same data, options and seed.")


def group_weights(predictor: Predictor) -> dict[str, dict[str, np.ndarray]]:
    """Return the weights that this worker writes, by the name of their file."""
    state = {key: value.cpu().contiguous().numpy() for key, value in predictor.state_dict().items()}
    rank = predictor.workers.rank
    groups = {f"shard-{rank}": {_TABLE_KEY: state.pop(_TABLE_KEY)}} if predictor.is_sharded else {}
    return groups | ({"weights": state} if rank == 0 else {})


def read_weights(directory: ModelDirectory, workers: Workers) -> dict[str, Tensor]:
    """Return the stored weights. Of a plain entity table, return only this worker's rows."""
    shard_count = sum(name.startswith("shard-") for name in directory.groups)
    weights_path = directory.get_array_file("weights")
    if not shard_count and workers.count == 1:
        return {key: torch.from_numpy(value) for key, value in load_file(weights_path).items()}
    shard_paths = [directory.get_array_file(f"shard-{rank}") for rank in range(shard_count)]
    with safe_open(weights_path, "pt") as file:
        keys = file.keys()
        state = {key: file.get_tensor(key).clone() for key in keys if key != _TABLE_KEY}
    if table_paths := [weights_path] if _TABLE_KEY in keys else shard_paths:
        state[_TABLE_KEY] = _read_local_rows(table_paths, workers)
    return state


def attach_workers(predictor: Predictor, workers: Workers) -> Predictor:
    """Return the model that `workers` use together, given this worker's, loaded from `read_weights`."""
    if workers.count > 1 and (rows := predictor.state_dict().get(_TABLE_KEY)) is not None:
        local = cast(LinkPredictor, predictor)
        table = ShardedTable(rows, sum(workers.gather_objects(len(rows))), workers)
        return ShardedPredictor(table, local.decoder, reciprocal=local.reciprocal)
    predictor.workers = workers
    return predictor


def _read_local_rows(shard_paths: list[Path], workers: Workers) -> Tensor:
    """Repartition stored shards, whose number may differ from that of `workers`."""
    shapes = []
    for path in shard_paths:
        with safe_open(path, "pt") as file:
            shapes.append(file.get_slice(_TABLE_KEY).get_shape())
    num_entities = sum(row_count for row_count, _ in shapes)
    table = torch.empty(len(range(workers.rank, num_entities, workers.count)), shapes[0][1])
    for shard_index, (path, (row_count, _)) in enumerate(zip(shard_paths, shapes, strict=True)):
        for start in range(0, row_count, _ROWS_PER_READ):
            with safe_open(path, "pt") as file:  # Reopening unmaps the pages that were already read.
                rows = file.get_slice(_TABLE_KEY)[start : min(row_count, start + _ROWS_PER_READ)]
                entity_ids = torch.arange(start, start + len(rows)) * len(shard_paths) + shard_index
                is_local = entity_ids % workers.count == workers.rank
                table[entity_ids[is_local] // workers.count] = rows[is_local]
    return table
