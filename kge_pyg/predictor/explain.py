"""Explanations of predictions: the re-ranker's rules, or else the short paths from head to tail."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.triple_sets import build_overlap_mask
from kge_pyg.ops.adjacency import Adjacency
from kge_pyg.ops.filter_index import SIDES, convert_to_queries
from kge_pyg.ops.ranges import expand_ranges
from kge_pyg.ops.ranking import choose_query_batch_size
from kge_pyg.predictor.scoring import HEAD, TAIL, TrainedModel
from kge_pyg.reranking.explanation import explain_answers
from kge_pyg.reranking.reranker import QUERIES_PER_BATCH, build_queries
from kge_pyg.reranking.rule_text import get_display_name

_MAX_PATHS_PER_TRIPLE = 3
_MAX_METAPATHS_PER_LENGTH = 12
_MAX_SEARCHED_EDGES = 50_000
_MAX_WALKS, _MAX_START_NODES = 4000, 400
_MIN_SUPPORT = 2
_CONFIDENCE_SMOOTHING = 5


@torch.no_grad()
def explain_predictions(model: TrainedModel, triples: Tensor, slots: Tensor) -> list[list[dict[str, Any]]]:
    """Return the reasons for each of `triples`, which answered a query for the matching one of `slots`."""
    explanations: dict[int, list[dict[str, Any]]] = {}
    if (reranker := model.reranker) is not None:
        batch_size = min(QUERIES_PER_BATCH, choose_query_batch_size(model.predictor.num_entities))
        # A training fact is never a candidate, so no rule has changed its score.
        is_reranked = reranker.covers_relations(triples[:, 1]) & ~build_overlap_mask(
            triples, reranker.triples
        )
        for side, slot in zip(SIDES, (HEAD, TAIL), strict=True):
            indices = ((slots == slot) & is_reranked).nonzero()[:, 0]
            score_fn = model.predictor.build_score_fn(side)
            for rows in filter(len, indices.split(batch_size)):
                anchor, relation, answer = convert_to_queries(triples[rows], side)
                queries, scores = (
                    build_queries(anchor, relation, side),
                    score_fn(anchor, relation).float().cpu(),
                )
                explanations |= zip(
                    rows.tolist(), explain_answers(reranker, queries, answer, scores), strict=True
                )
    if other_rows := [row for row in range(len(triples)) if row not in explanations]:
        explanations |= zip(
            other_rows, PathExplainer(model.graph).explain_triples(triples[other_rows]), strict=True
        )
    return [explanations[row] for row in range(len(triples))]


class PathExplainer:
    """Ranks paths by confidence: the fraction of the pairs joined by a metapath that have the relation."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self._graph = graph
        self._adjacency = adjacency = Adjacency(graph.triples, graph.num_entities, graph.num_relations)
        keys = adjacency.edge_type * graph.num_entities + adjacency.source
        order = np.argsort(keys, kind="stable")
        self._keys, self._neighbors = keys[order], adjacency.neighbor[order]
        self._pair_cache: dict[tuple[int, ...], np.ndarray] = {}

    def explain_triples(self, triples: Tensor) -> list[list[dict[str, Any]]]:
        """Return each triple's best paths: the `path` as text, its confidence `share`, and its `pairs`."""
        return [self._explain_triple(*triple) for triple in triples.tolist()]

    def _explain_triple(self, head: int, relation: int, tail: int) -> list[dict[str, Any]]:
        adjacency, scored_paths = self._adjacency, []
        for paths in self._find_paths(head, tail):
            # Each metapath is represented by its path of the lowest degrees, which is the most specific.
            paths = paths[np.argsort(adjacency.degree[adjacency.source[paths]].sum(axis=1), kind="stable")]
            _, first_rows = np.unique(adjacency.edge_type[paths], axis=0, return_index=True)
            for path in paths[np.sort(first_rows)[:_MAX_METAPATHS_PER_LENGTH]]:
                if (metapath := tuple(adjacency.edge_type[path].tolist())) == (relation,):
                    continue
                if metapath not in self._pair_cache:
                    self._pair_cache[metapath] = self._sample_pairs(metapath)
                pairs = self._pair_cache[metapath]
                pairs = pairs[(pairs != (head, tail)).any(axis=1)]
                pair_indices, edges = adjacency.find_edges_between(*pairs.T)
                support = len(np.unique(pair_indices[adjacency.edge_type[edges] == relation]))
                if support >= _MIN_SUPPORT:
                    record = {
                        "path": self._format_path(path),
                        "share": support / len(pairs),
                        "pairs": len(pairs),
                    }
                    scored_paths.append((support / (len(pairs) + _CONFIDENCE_SMOOTHING), record))
        scored_paths.sort(key=lambda item: -item[0])
        return [record for _, record in scored_paths[:_MAX_PATHS_PER_TRIPLE]]

    def _find_paths(self, head: int, tail: int) -> list[np.ndarray]:
        """Return the simple paths of length 1, 2 and 3, each length as a matrix of edge indices."""
        adjacency = self._adjacency
        neighbor, degree = adjacency.neighbor, adjacency.degree
        _, first_edges = adjacency.find_outgoing_edges(np.array([head]))
        first_edges = first_edges[~np.isin(neighbor[first_edges], (head, tail))]
        first_edges = first_edges[np.argsort(degree[neighbor[first_edges]], kind="stable")]
        expanded = first_edges[degree[neighbor[first_edges]].cumsum() <= _MAX_SEARCHED_EDGES]
        parents, second_edges = adjacency.find_outgoing_edges(neighbor[expanded])
        is_simple = ~np.isin(neighbor[second_edges], (head, tail))
        is_simple &= neighbor[second_edges] != adjacency.source[second_edges]
        paths = [adjacency.find_edges_between(np.array([head]), np.array([tail]))[1][:, None]]
        for prefixes in (
            first_edges[:, None],
            np.stack([expanded[parents], second_edges], axis=1)[is_simple],
        ):
            rows, last_edges = adjacency.find_edges_between(
                neighbor[prefixes[:, -1]], np.full(len(prefixes), tail)
            )
            paths.append(np.column_stack([prefixes[rows], last_edges]))
        return paths

    def _sample_pairs(self, metapath: tuple[int, ...]) -> np.ndarray:
        """Return the pairs that `metapath` joins: all of them in a small graph, otherwise a sample."""
        rng, num_entities = np.random.default_rng(metapath), self._graph.num_entities
        bounds = np.searchsorted(self._keys, np.array([metapath[0], metapath[0] + 1]) * num_entities)
        walks = rng.permutation(np.unique(self._keys[slice(*bounds)]) % num_entities)[:_MAX_START_NODES, None]
        for edge_type in metapath:
            keys = edge_type * num_entities + walks[:, -1]
            starts = np.searchsorted(self._keys, keys)
            degrees = np.searchsorted(self._keys, keys, side="right") - starts
            fanouts = (
                degrees
                if degrees.sum() <= _MAX_WALKS
                else np.minimum(degrees, max(1, _MAX_WALKS // len(walks)))
            )
            rows, offsets = expand_ranges(rng.integers(degrees.clip(min=1)), fanouts)
            targets = self._neighbors[starts[rows] + offsets % degrees[rows]]
            walks = np.column_stack([walks[rows], targets])[(walks[rows] != targets[:, None]).all(axis=1)]
        return np.stack(np.divmod(np.unique(walks[:, 0] * num_entities + walks[:, -1]), num_entities), axis=1)

    def _format_path(self, path: np.ndarray) -> str:
        adjacency, graph = self._adjacency, self._graph
        parts = [get_display_name(graph.entities, adjacency.source[path[0]])]
        for edge in path:
            is_inverse, relation = divmod(int(adjacency.edge_type[edge]), graph.num_relations)
            name = get_display_name(graph.relations, relation)
            parts.append(f"<-[{name}]-" if is_inverse else f"-[{name}]->")
            parts.append(get_display_name(graph.entities, adjacency.neighbor[edge]))
        return " ".join(parts)
