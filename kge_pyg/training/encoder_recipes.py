"""Default settings of the models that pass messages, from the graph's shape."""

import math
from dataclasses import replace

from kge_pyg.training.recipes import REFERENCE_SHAPE, GraphShape, round_value
from kge_pyg.training.settings import Settings

_MAX_FULL_GRAPH_TRIPLES = 400_000
_MAX_FULL_GRAPH_TRIPLES_WITH_TABLE = 50_000  # A table needs many small steps.
_PATH_EPOCH_FACTORS = {"fast": 0.25, "default": 1, "best": 1}  # `best` adds a table's score instead.


def derive_gnn_settings(
    table_settings: Settings, shape: GraphShape, *, has_learned_inputs: bool, is_residual: bool
) -> Settings:
    """Adapt the settings of a table with the same decoder to a GNN.

    Args:
        table_settings: The result of `derive_table_settings`.
        shape: The shape of the training graph.
        has_learned_inputs: Whether the inputs include a learned vector for each entity.
        is_residual: Whether the encoder initially returns its input.
    """
    settings, triple_count = table_settings, shape.num_triples
    refines_table = has_learned_inputs and is_residual
    if triple_count > (_MAX_FULL_GRAPH_TRIPLES_WITH_TABLE if refines_table else _MAX_FULL_GRAPH_TRIPLES):
        neighbor_count = 4 if refines_table else 10
        settings = replace(settings, batch_size=max(1000, settings.batch_size), neighbours=neighbor_count)
    elif settings.loss != "square":
        # A full-graph step costs the same for any batch size, but masks the batch's edges.
        settings = replace(settings, batch_size=max(4, min(2000, triple_count // 16), triple_count // 64))
    if refines_table:
        return replace(settings, encoder_dim=min(64, settings.dim), shared_lr=min(settings.shared_lr, 0.0002))
    dim = min(settings.dim, 64 if triple_count < 30_000 else 128)
    return replace(
        settings,
        dim=dim,
        encoder_dim=dim,
        epochs=max(2, round(settings.epochs / 2)),
        layers=2,
        lr=0.1,
        shared_lr=0.005,
        dropout=2 * settings.dropout,
        # Without edge dropout, the GNN identifies the training entities by their edges and overfits.
        edge_dropout=0.0 if has_learned_inputs or settings.neighbours > 0 else 0.3,
        init_scale=0.1,
        init_mean=0.0,
        relation_loss=0.0,
    )


def derive_path_settings(shape: GraphShape, preset: str) -> Settings:
    """Return the settings of the path model."""
    # About as many layers as it takes to reach every entity.
    mean_degree = max(2.0, 2 * shape.triples_per_entity)
    layers = min(6, max(3, round(math.log(shape.num_entities, mean_degree))))
    size_ratio = REFERENCE_SHAPE.num_triples / shape.num_triples
    # The exponent is lower for a small graph, which many epochs would overfit.
    epochs = _PATH_EPOCH_FACTORS[preset] * min(12, size_ratio ** (0.3 if size_ratio > 1 else 0.6))
    return Settings(
        dim=32,
        epochs=round_value(epochs),
        batch_size=min(32, max(4, shape.num_triples // 100)),
        negatives=128,
        run_length=1 if shape.num_triples < 30_000 else 2,
        shared_lr=0.008,
        frontier=64 if layers < 5 else 128,  # Deep graphs are sparse, so each sender has few edges.
        negative_power=0.5,
        layers=layers,
    )
