"""The table of a model's rules, by label."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from kge_pyg.evidence.constant_rules import PSEUDO_COUNT
from kge_pyg.evidence.rule_matches import sample_anchor_rules
from kge_pyg.files import check_output_file, write_table
from kge_pyg.predictor.options import RulesOptions
from kge_pyg.predictor.scoring import TrainedModel
from kge_pyg.reranking.reranker import Reranker
from kge_pyg.reranking.rule_text import build_path_rule_table, build_rule_table, format_constant_rule

if TYPE_CHECKING:
    import polars as pl


def list_rules(model: TrainedModel, options: RulesOptions) -> pl.DataFrame:
    """Implement `Model.rules`."""
    if options.out is not None:
        check_output_file(options.out)
    graph, reranker = model.graph, model.reranker
    relations = () if options.relation is None else graph.get_relation_ids([options.relation])
    if reranker is None or not set(relations) <= set(reranker.relations or relations):
        reranker = Reranker.mine_evidence(
            graph, model.trained_triples, graph.num_entities, relations, 1.0, model.seed
        )
    if options.constants:
        bodies, support, match_count = sample_anchor_rules(reranker.evidence, relations or reranker.relations)
        columns = bodies, support, match_count, support / (match_count + PSEUDO_COUNT)
        table = build_rule_table(
            graph, partial(format_constant_rule, graph), *columns, relations, options.top
        )
    else:
        table = build_path_rule_table(graph, reranker.rules, relations, options.top)
    if options.out is not None:
        write_table(table, options.out)
    return table
