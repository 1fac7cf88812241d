"""Read a graph, its aliases and a reviewer's verdicts into one `KnowledgeBase`."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from kge_pyg.data import KnowledgeGraph, convert_to_graph
from kge_pyg.data.options import GraphOptions
from kge_pyg.data.readers.header_words import find_column
from kge_pyg.data.readers.names_file import read_names
from kge_pyg.data.storage import GraphStorage
from kge_pyg.data.triples import SPLITS, create_empty_triples
from kge_pyg.data.vocabulary import Vocabulary, get_local_name
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import Table, convert_to_table, is_data_frame, is_path, normalize_column, parse_verdicts
from kge_pyg.options import accept_options, get_changed_options
from relext.knowledge_base import Fact, KnowledgeBase
from relext.mentions.gazetteer import Spelling, normalize_name
from relext.options import KnowledgeBaseOptions

_ID_WORDS = ("entity", "id", "entityid", "canonical", "canonicalname")
_NAME_WORDS = ("name", "label")
_ALIAS_WORDS = ("alias", "aliases", "synonym", "synonyms", "altlabel", "mention", *_NAME_WORDS)
_VERDICT_COLUMNS = ("head", "relation", "tail", "verdict")
# Among ids, a name with a space, a year or a date is a literal that the text can contain.
_LITERAL_VALUE = re.compile(r".*\s.*|\d{4}|\+?\d{4}-\d\d(-\d\d(T.*)?)?|\d+([-./])\d\d?\3\d+")


@accept_options(KnowledgeBaseOptions)
def read_knowledge_base(options: KnowledgeBaseOptions) -> KnowledgeBase:
    """Read the sources of supervision. Rows that the graph marks as false become rejected facts."""
    knowledge_base = KnowledgeBase()
    graph_options = get_changed_options(options, GraphOptions)
    if not (is_path(options.kb) or options.names):
        graph_options.pop("encoding", None)  # it then applies to the other files only
    false_facts: list[Fact] = []
    graph: GraphStorage
    if options.kb is not None:
        graph = convert_to_graph(options.kb, GraphOptions(**graph_options))
        false_facts = _add_graph(knowledge_base, graph)
    elif unused := [name for name in graph_options if name not in ("names", "encoding")]:
        raise InputError(
            f"Without {format_option('kb')}, {', '.join(map(format_option, unused))} has no effect."
        )
    else:
        splits = dict.fromkeys(SPLITS, create_empty_triples())
        graph = GraphStorage(Vocabulary([]), Vocabulary([], kind="relation"), splits)
    for path in _list_items(options.names):
        _add_labels(knowledge_base, graph, Path(path), options.encoding)

    resolver = _EntityResolver(knowledge_base)
    for source in _group_tables(options.aliases):
        for entity, alias in _read_aliases(source, resolver, options.encoding):
            resolver.add_alias(entity, alias)
    verdicts: dict[Fact, bool] = {}
    for source in _group_tables(options.reviewed):
        verdicts |= _read_verdicts(source, options.encoding)
    _add_verdicts(knowledge_base, resolver, verdicts, false_facts)

    def is_matchable(spelling: Spelling) -> bool:
        """An id that has a label is never matched in the text."""
        is_id = (
            spelling.text == spelling.entity != knowledge_base.labels.get(spelling.entity, spelling.entity)
        )
        return bool(spelling.text.strip()) and not is_id

    knowledge_base.spellings = sorted(filter(is_matchable, set(knowledge_base.spellings)))
    return knowledge_base


class _EntityResolver:
    """Resolves a name in another file, which can be an entity's id or its label in any case."""

    def __init__(self, knowledge_base: KnowledgeBase) -> None:
        self._knowledge_base = knowledge_base
        spellings = knowledge_base.spellings
        self._entities = {spelling.entity for spelling in spellings}
        self._entity_by_key = {normalize_name(spelling.text): spelling.entity for spelling in spellings}

    def find_entity(self, name: str) -> str:
        return name if name in self._entities else self._entity_by_key.get(normalize_name(name), name)

    def has_entity(self, name: str) -> bool:
        return self.find_entity(name) in self._entities

    def add_entity(self, name: str) -> str:
        entity = self.find_entity(name)
        if entity not in self._entities:
            self._entities.add(entity)
            self._knowledge_base.spellings.append(Spelling(entity, entity, False))
        return entity

    def add_alias(self, name: str, alias: str) -> None:
        entity = self.add_entity(name)
        self._knowledge_base.spellings.append(Spelling(alias, entity, True))
        if entity.isdigit() and not any(map(str.isdigit, alias)):
            # A number with a non-numeric alias is an id, and must not match a year.
            self._knowledge_base.labels.setdefault(entity, alias)


def _add_graph(knowledge_base: KnowledgeBase, graph: KnowledgeGraph) -> list[Fact]:
    """Add the graph's facts, labels and types, and return its known-false triples."""
    entities, relations = graph.entities, graph.relations
    # Text does not distinguish "the Netherlands" from "Netherlands", so the two are merged.
    all_names = set(entities.names)
    names = [
        name[4:] if name[:4].lower() == "the " and name[4:] in all_names else name for name in entities.names
    ]
    triples = graph.get_all_triples().tolist()
    knowledge_base.facts = [(names[h], relations.names[r], names[t]) for h, r, t in triples]
    knowledge_base.types = _map_nonempty(names, entities.types)
    knowledge_base.relation_labels = _map_nonempty(relations.names, relations.labels)
    labels = entities.labels or [None] * len(names)
    is_keyed_by_ids = 2 * sum(map(bool, labels)) >= len(names)
    for name, entity_id, label in zip(names, entities.ids, labels, strict=True):
        if not label and "://" in entity_id:
            label = get_local_name(entity_id).replace("_", " ")
        if label or (is_keyed_by_ids and not _LITERAL_VALUE.fullmatch(entity_id)):
            knowledge_base.labels[name] = label or ""
        knowledge_base.spellings.append(Spelling(knowledge_base.labels.get(name, entity_id), name, False))
    return [fact for facts in graph.false_triples.values() for fact in facts]


def _map_nonempty(names: list[str], values: Any) -> dict[str, str]:
    return {name: value for name, value in zip(names, values or (), strict=False) if value}


def _add_labels(knowledge_base: KnowledgeBase, graph: GraphStorage, path: Path, encoding: str | None) -> None:
    """Add all labels and types of a names file. The graph keeps one label, and only for its own entities."""
    names, subject = read_names(path, graph, encoding)
    if subject == "relations":
        return
    relations, labels = set(graph.relations.names), knowledge_base.labels
    for row in names.unique(maintain_order=True).iter_rows(named=True):
        if (entity := row["id"]) in relations:
            continue
        if label := row.get("label"):
            labels[entity] = labels.get(entity) or label
            knowledge_base.spellings.append(Spelling(label, entity, label != labels[entity]))
        if entity_type := row.get("type"):
            knowledge_base.types.setdefault(entity, entity_type)


def _add_verdicts(
    knowledge_base: KnowledgeBase,
    resolver: _EntityResolver,
    verdicts: dict[Fact, bool],
    false_facts: list[Fact],
) -> None:
    """Apply `verdicts`, which override both the graph's facts and its `false_facts`."""
    relations = {relation for _, relation, _ in knowledge_base.facts}
    # A spreadsheet can change the case or the spacing of a relation too.
    relation_by_key = {normalize_name(relation): relation for relation in sorted(relations)}

    def resolve_fact(fact: Fact, resolve_entity: Callable[[str], str] = resolver.find_entity) -> Fact:
        head, relation, tail = fact
        if relation not in relations:
            relation = relation_by_key.get(normalize_name(relation), relation)
        return resolve_entity(head), relation, resolve_entity(tail)

    accepted = {resolve_fact(fact, resolver.add_entity) for fact, is_true in verdicts.items() if is_true}
    rejected = [resolve_fact(fact) for fact, is_true in verdicts.items() if not is_true]
    facts = {*knowledge_base.facts, *accepted} - set(rejected)
    knowledge_base.facts = sorted(facts)
    knowledge_base.rejected_in_review = rejected
    knowledge_base.rejected = rejected + [
        fact for fact in map(resolve_fact, false_facts) if fact not in facts
    ]


def _is_table(source: Any) -> bool:
    return is_path(source) or is_data_frame(source) or isinstance(source, Table)


def _list_items(sources: Any) -> list[Any]:
    if sources is None or _is_table(sources):
        return [] if sources is None else [sources]
    return list(sources.items() if isinstance(sources, Mapping) else sources)


def _group_tables(sources: Any) -> Iterator[Any]:
    """Yield each path or data frame in `sources`, and each run of rows between them as one list."""
    for is_table, group in groupby(_list_items(sources), _is_table):
        items = list(group)
        yield from items if is_table else [items]


def _read_aliases(source: Any, resolver: _EntityResolver, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Yield (entity, alias) pairs. A row with only an entity declares it."""
    if isinstance(source, list):
        source = list(map(_flatten_row, source))
    elif isinstance(source, pl.DataFrame):
        for name in source.select(pl.selectors.list()).columns:
            source = source.explode(name, empty_as_null=True)
    table = convert_to_table(
        source,
        name="The aliases",
        header_words={*_ID_WORDS, *_ALIAS_WORDS},
        min_columns=1,
        allow_spaces=False,
        allow_ragged=isinstance(source, list),
        encoding=encoding,
    )
    columns, entity_column = table.rows.columns, None
    if table.has_header:
        # "name" is the entity only next to an alias column; next to any other column it is the alias.
        has_alias_column = sum(find_column([column], _ALIAS_WORDS) is not None for column in columns) > 1
        entity_words = _ID_WORDS + _NAME_WORDS if has_alias_column else _ID_WORDS
        entity_column = find_column(columns, entity_words)
    entity_column = entity_column or _infer_entity_column(table.rows, resolver)
    alias_columns = [column for column in columns if column != entity_column]
    if table.has_header and (alias_column := find_column(alias_columns, _ALIAS_WORDS)):
        alias_columns = [alias_column]
    table.require_values(entity=entity_column)
    for entity, *aliases in _normalize_names(table.rows.select(entity_column, *alias_columns)):
        yield from ((entity, alias) for alias in list(filter(None, aliases)) or [entity])


def _infer_entity_column(rows: pl.DataFrame, resolver: _EntityResolver) -> str:
    """Return the complete column with the most known entities, or the first one in a tie."""
    first, *others = rows.cast(pl.String)
    columns = [first, *(column for column in others if not column.has_nulls())]
    return max(columns, key=lambda column: sum(map(resolver.has_entity, column.drop_nulls()))).name


def _normalize_names(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Yield the rows, with names normalized as the graph reader does."""
    return frame.with_columns(map(normalize_column, frame.select(pl.selectors.string()))).iter_rows()


def _flatten_row(row: Any) -> Any:
    """Expand (entity, [alias, ...]) to (entity, alias, ...)."""
    match row:
        case (entity, aliases) if hasattr(aliases, "__iter__") and not isinstance(aliases, str):
            return (entity, *aliases)
    return row


def _read_verdicts(source: Any, encoding: str | None) -> dict[Fact, bool]:
    table = convert_to_table(
        source,
        name="The verdicts",
        header=is_path(source) or None,
        header_words=_VERDICT_COLUMNS,
        min_columns=4,
        encoding=encoding,
    )
    if not table.has_header and table.rows.width != len(_VERDICT_COLUMNS):
        raise InputError(
            f"Expected a verdict to be a row of {', '.join(_VERDICT_COLUMNS)}, got {source[0]!r}."
        )
    columns = map(table.find_column, _VERDICT_COLUMNS) if table.has_header else table.rows.columns
    verdicts = parse_verdicts(table, *columns)
    if is_path(source) and verdicts.is_empty():
        raise InputError(f"{source} has no verdict. Write yes or no in its verdict column.")
    return {(head, relation, tail): verdict for head, relation, tail, verdict in _normalize_names(verdicts)}
