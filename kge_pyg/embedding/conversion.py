"""The conversion of any graph input to a `Network`."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.inputs import convert_to_graph
from kge_pyg.data.options import GraphOptions
from kge_pyg.data.pyg_detection import get_pyg_splits
from kge_pyg.data.storage import GraphStorage
from kge_pyg.data.vocabulary import Vocabulary
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import Table, is_data_frame, is_path
from kge_pyg.options import accept_options, get_changed_options

from .edge_reader import EdgeReader
from .network import Network, build_side_vocabulary
from .options import NetworkOptions

logger = logging.getLogger(__name__)


@accept_options(NetworkOptions)
def convert_to_network(graph: Any, options: NetworkOptions) -> Network:
    """Convert a graph to the form that the estimators learn from. Held-out facts are excluded.

    Args:
        graph: Any input of `convert_to_graph`; a file, data frame or list of edges with optional weights;
            an `edge_index`; a SciPy or NumPy matrix; or a NetworkX graph.

    Returns:
        The named nodes and weighted edges.
    """
    if hasattr(graph, "__torch_function__"):
        from torch_geometric.data import Data

        graph = Data(edge_index=graph)
    if isinstance(graph, KnowledgeGraph) or get_pyg_splits(graph):
        network = replace(_convert_storage(convert_to_graph(graph, options)), x=getattr(graph, "x", None))
    elif is_table_source(graph):
        network = replace(
            _convert_storage(EdgeReader(options).read(graph)),
            is_from_table=True,
            ids_are_indices=isinstance(graph, list | tuple) and _starts_with_integer(graph[0]),
        )
    else:
        network = _convert_object(graph)
        if unused := get_changed_options(options, GraphOptions).keys() - {"encoding"}:
            raise InputError(f"{format_option(min(unused))} does not apply to a {type(graph).__name__}.")
    _check_weights(network, options.signed)
    if options.directed in (None, network.directed):
        return network
    return replace(network, directed=bool(options.directed))


def is_table_source(graph: Any) -> bool:
    """Return whether `graph` is a path, a data frame or rows, as opposed to a matrix or a graph object."""
    if isinstance(graph, np.ndarray):
        return graph.dtype.kind in "UO"
    if _is_networkx_graph(graph) or sparse.issparse(graph) or hasattr(graph, "__torch_function__"):
        return False
    is_rows = isinstance(graph, Iterable) and not isinstance(graph, Mapping) and not get_pyg_splits(graph)
    return is_path(graph) or is_data_frame(graph) or isinstance(graph, Table) or is_rows


def _is_networkx_graph(graph: Any) -> bool:
    return hasattr(graph, "is_multigraph")


def _starts_with_integer(row: Any) -> bool:
    return isinstance(next(iter(row)), Integral)


def _convert_object(graph: Any) -> Network:
    if isinstance(graph, Network):
        return graph
    if sparse.issparse(graph) or isinstance(graph, np.ndarray):
        return _convert_matrix(graph)
    if _is_networkx_graph(graph):
        return _convert_networkx_graph(graph)
    raise InputError(
        "Expected a file, a data frame, a list of edges, a KnowledgeGraph, PyG's Data or HeteroData, an "
        f"edge_index, a SciPy or NumPy matrix or a NetworkX graph; got {type(graph).__name__}."
    )


def _convert_storage(graph: GraphStorage) -> Network:
    triples = graph.splits["train"]
    if held_out_count := len(graph.splits["valid"]) + len(graph.splits["test"]):
        logger.warning("%s validation and test edges are not used.", f"{held_out_count:,}")
    weights = graph.split_weights["train"] if graph.split_weights else np.ones(len(triples), dtype=np.float32)
    return Network(graph.entities, graph.relations, triples, weights)


def _convert_matrix(matrix: Any) -> Network:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise InputError(f"Expected a numeric matrix, got {matrix.dtype} of shape {list(matrix.shape)}.")
    height, width = matrix.shape
    if isinstance(matrix, np.ndarray) and matrix.dtype.kind in "iu" and (height == 2) != (width == 2):
        raise InputError(
            f"An integer array of shape {list(matrix.shape)} can be edges or a non-square matrix. Give edges "
            "as a list of pairs or an edge_index tensor, and a matrix as floats."
        )
    cells = sparse.coo_array(matrix, dtype=np.float32)
    rows, columns = (list(map(str, range(size))) for size in matrix.shape)
    if height == width:
        return _build_network(Vocabulary(rows), cells.row, cells.col, cells.data)
    network = _build_network(build_side_vocabulary(rows, columns), cells.row, cells.col + height, cells.data)
    return replace(network, num_rows=height)


def _convert_networkx_graph(graph: Any) -> Network:
    indices = {node: index for index, node in enumerate(graph)}
    names = list(map(str, indices))
    if len(set(names)) < len(names):
        raise InputError("Two nodes of the NetworkX graph have one string form, like 1 and '1'. Rename one.")
    try:
        edges = [
            (indices[source], indices[target], float(weight))
            for source, target, weight in graph.edges(data="weight", default=1)
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected the edge attribute 'weight' to be a number: {error}.") from None
    network = _build_network(Vocabulary(names), *np.array(edges).reshape(-1, 3).T)
    edge_relations = [str(name) for *_, name in graph.edges(data="relation", default="0")]
    relation_names, network.triples[:, 1] = np.unique(edge_relations, return_inverse=True)
    relations = Vocabulary(relation_names.tolist(), kind="relation")
    return replace(network, relations=relations, directed=graph.is_directed())


def _build_network(
    nodes: Vocabulary, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Network:
    triples = np.stack([sources, np.zeros_like(sources), targets], axis=1).astype(np.int64)
    return Network(nodes, Vocabulary(["0"], kind="relation"), triples, weights.astype(np.float32))


def _check_weights(network: Network, signed: bool) -> None:
    weights = network.weights
    if not (is_valid := np.isfinite(weights) & (signed | (weights >= 0))).all():
        edge = int(is_valid.argmin())
        source, target = (network.nodes.names[node] for node in network.triples[edge, ::2])
        raise InputError(
            f"The edge from {source!r} to {target!r} has the weight {weights[edge]:g}. Give it a finite "
            f"weight{'' if signed else ' of 0 or more'}, or remove it."
        )
    if not weights.any():
        raise InputError("The graph has no edges with a nonzero weight.")
