"""Write facts with their properties as N-Triples, Turtle or the CSV files of Neo4j's importer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kge_pyg.errors import InputError

from .atomic import PathLike
from .output_guard import GRAPH_SUFFIXES, NEO4J_SUFFIX, check_output_file
from .text import get_format_suffix
from .writing import open_output_file

if TYPE_CHECKING:
    import polars as pl


def write_graph(facts: pl.DataFrame, path: PathLike, *, rdf_terms: bool = False) -> None:
    """Write facts and their properties atomically, in a form that a graph database loads.

    Args:
        facts: The columns head, relation and tail. The optional columns `head_label`, `relation_label` and
            `tail_label` name them, and `head_type` and `tail_type` give types. `evidence` is a list of
            structs, best first. Any other column is a property of the fact, such as its score.
        path: A file that ends in .nt or .ttl, or a directory that ends in .neo4j.
        rdf_terms: Whether the names come from RDF, and so include blank nodes and literals.
    """
    check_output_file(path, GRAPH_SUFFIXES)
    if not {"head", "relation", "tail"} <= set(facts.columns):
        raise InputError(
            f"{path}: expected the columns head, relation and tail, got {', '.join(facts.columns)}."
        )
    suffix = get_format_suffix(path)
    if suffix == NEO4J_SUFFIX:
        from .neo4j import write_import_files

        write_import_files(facts, path)
        return
    from .reification import write_reified_facts

    with open_output_file(path) as file:
        write_reified_facts(facts, file, is_turtle=suffix == ".ttl", rdf_terms=rdf_terms)
