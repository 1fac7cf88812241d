"""The words that headers use, and the column roles that they imply."""

import re
from collections.abc import Iterable

from kge_pyg.files.table import normalize_header

# In order of precedence: beside "subject" and "object", a "source" column is provenance.
SIDE_WORDS = (
    ("head", "tail"),
    ("subject", "object"),
    ("subj", "obj"),
    ("start", "end"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("source", "target"),
    ("source", "destination"),
    ("entity1", "entity2"),
    ("node1", "node2"),
    ("e1", "e2"),
    ("lhs", "rhs"),
    ("x", "y"),
    ("h", "t"),
    ("s", "o"),
)
RELATION_STEMS = (
    *("relation", "predicate", "relationship", "rel", "pred", "property", "metaedge", "edge", "interaction"),
    *("verb", "r", "p"),
)
# The suffixes of a side word, as in x_id, x_name and x_type. Alone, they are the header of a names file.
ID_WORDS = ("id", "identifier", "iri", "uri", "curie", "key")
LABEL_WORDS = ("label", "name", "title", "preflabel", "displayname")
TYPE_WORDS = ("type", "kind", "category", "class", "labels")
DESCRIPTION_WORDS = ("description", "definition", "desc", "gloss", "abstract", "summary")
_NODE_WORDS = ("", "node", "entity")
WEIGHT_WORDS = ("weight", "confidence", "probability", "score", "conf", "prob")
# The weight of an edge that has no relation.
AMOUNT_HEADER = re.compile(
    r".*(score|weight|rating|count|similarity)s?|value|freq(uency)?|strength|amount|quantity|stars"
)
# Too ambiguous for a role, but a first row made of them is a header.
ENTITY_WORDS = (
    *("entity", "node", "item", "user", "value", "attribute", "person", "company", "place", "concept"),
    *("term", "drug", "compound", "disease", "gene", "protein", "parent", "child", "column", "col"),
    *("field", "action"),
)
_NEO4J_KEYWORD = re.compile(r".*:(ID|START_ID|END_ID|LABEL|TYPE)(\(.*\))?")
_DATA_TYPE = re.compile(r":(id|label|string|int|long|short|float|double|boolean|token)(\[\])?$")


def _combine_words(stems: Iterable[str], suffixes: Iterable[str]) -> list[str]:
    return [stem + suffix for stem in stems for suffix in suffixes]


def _expand_side_word(side: str) -> dict[str, list[str]]:
    stems = _combine_words([side], _NODE_WORDS)
    return {
        "id": _combine_words(stems, ID_WORDS),
        "bare": stems,
        "label": _combine_words(stems, LABEL_WORDS),
        "type": _combine_words(stems, TYPE_WORDS),
    }


def _expand_side_words(sides: Iterable[str]) -> frozenset[str]:
    return frozenset(word for side in sides for words in _expand_side_word(side).values() for word in words)


HEAD_WORDS = _expand_side_words(head for head, _ in SIDE_WORDS)
TAIL_WORDS = _expand_side_words(tail for _, tail in SIDE_WORDS)
RELATION_WORDS = frozenset(
    [*_combine_words(RELATION_STEMS, ("", *ID_WORDS, *LABEL_WORDS, "type")), "type", "label"]
)
FACT_WORDS = HEAD_WORDS | TAIL_WORDS | RELATION_WORDS | frozenset(WEIGHT_WORDS)
NAME_ROLES = {
    "id": [
        *_combine_words(_NODE_WORDS, ID_WORDS),
        *("idid", "node", "entity"),
        *_combine_words(RELATION_STEMS[:6], (*ID_WORDS, "")),
    ],
    "label": [
        *_combine_words(_NODE_WORDS, ["name"]),
        *_combine_words((*_NODE_WORDS, *RELATION_STEMS[:6]), LABEL_WORDS),
    ],
    "type": _combine_words(_NODE_WORDS, TYPE_WORDS),
    "description": _combine_words(_NODE_WORDS, DESCRIPTION_WORDS),
}
NAME_WORDS = frozenset(word for words in NAME_ROLES.values() for word in words)
# "entity, relation, value" is also a header of facts.
ONLY_NAME_WORDS = NAME_WORDS - {*_NODE_WORDS, *RELATION_STEMS, *NAME_ROLES["description"]}


def get_header_word(column: str) -> str:
    """Return a column's normalized name, without Neo4j's annotations.

    >>> [get_header_word(name) for name in ("Head ID", ":START_ID(Person)", "weight:float", ":LABEL")]
    ['headid', 'startid', 'weight', 'labels']
    """
    if keyword := _NEO4J_KEYWORD.fullmatch(column):
        return "labels" if keyword[1] == "LABEL" else normalize_header(keyword[1])
    return normalize_header(remove_data_type(column))


def remove_data_type(column: str) -> str:
    """Return a column's name without the data type of Neo4j or RecBole, as in "user_id:token"."""
    return _DATA_TYPE.sub("", column)


def is_neo4j_header(row: Iterable[str | None]) -> bool:
    """Whether a row has an id column of Neo4j's import format."""
    return any(_NEO4J_KEYWORD.fullmatch(cell) and "ID" in cell.rpartition(":")[2] for cell in row if cell)


def split_header_tokens(column: str) -> list[str]:
    """Return the lower-case words of a column's name.

    >>> split_header_tokens("userID"), split_header_tokens("Drug_2 name")
    (['user', 'id'], ['drug', 'name'])
    """
    return [token.lower() for token in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])", column)]


def find_column(columns: Iterable[str], words: Iterable[str]) -> str | None:
    """Return the column that is named by the earliest of `words`."""
    by_word = {get_header_word(column): column for column in reversed(list(columns))}
    return next((by_word[word] for word in words if word in by_word), None)


def infer_header_roles(columns: list[str]) -> dict[str, str]:
    """Return the column of each role that the header names.

    >>> infer_header_roles(["Object", "Source", "Subject", "Predicate"])
    {'head': 'Subject', 'tail': 'Object', 'relation': 'Predicate'}
    >>> infer_header_roles(["gene_a", "gene_b", "combined_score"])
    {'head': 'gene_a', 'tail': 'gene_b', 'weight': 'combined_score'}
    """
    heads = [_find_side_roles(columns, head, "head") for head, _ in SIDE_WORDS]
    tails = [_find_side_roles(columns, tail, "tail") for _, tail in SIDE_WORDS]
    pairs = [head | tail for head, tail in zip(heads, tails, strict=True) if head and tail]
    roles = pairs[0] if pairs else _find_numbered_pair(columns)
    roles = roles or next(filter(None, heads), {}) | next(filter(None, tails), {})
    roles |= _find_relation_roles(columns, roles)
    if weight := find_column(columns, _combine_words(("", "edge", "combined", "confidence"), WEIGHT_WORDS)):
        roles["weight"] = weight
    return roles


def _find_side_roles(columns: list[str], side: str, role: str) -> dict[str, str]:
    matches = {part: find_column(columns, words) for part, words in _expand_side_word(side).items()}
    id_column = matches["id"] or matches["bare"] or matches["label"]
    return _build_roles(role, id_column, label=matches["label"] or matches["bare"], type=matches["type"])


def _find_numbered_pair(columns: list[str]) -> dict[str, str]:
    """Find two columns such as protein1 and protein2, or gene_a and gene_b, that have no third sibling."""
    by_word = {get_header_word(column): column for column in columns}
    for word, column in by_word.items():
        if match := re.fullmatch(r"([^\W\d]{3,}?)([1a])(id|name|symbol|)", word):
            stem, number, suffix = match.groups()
            second, third = (stem + chr(ord(number) + step) + suffix for step in (1, 2))
            has_sibling = third in by_word or f"{stem}0{suffix}" in by_word
            if second in by_word and not has_sibling and stem not in FACT_WORDS | {"date", "year", "time"}:
                return {"head": column, "tail": by_word[second]}
    return {}


def _find_relation_roles(columns: list[str], side_roles: dict[str, str]) -> dict[str, str]:
    has_predicate = find_column(columns, ["predicate", "predicateid"]) is not None
    if has_predicate and not get_header_word(side_roles.get("head", "")).startswith("head"):
        # In Biolink's tables, "relation" is the source's own term, which "predicate" normalizes.
        columns = [column for column in columns if not get_header_word(column).startswith("relation")]
    # An edge's own id numbers the row, but a relation's id names the relation.
    id_column = find_column(columns, _combine_words(("relation", "predicate", "property"), ID_WORDS))
    bare_words = [*_combine_words(RELATION_STEMS[:-2], ("", "type")), "type", *RELATION_STEMS[-2:]]
    bare_column = find_column(columns, bare_words)
    label_column = find_column(columns, _combine_words(RELATION_STEMS, LABEL_WORDS))
    relation = id_column or bare_column or label_column or find_column(columns, ["label"])
    return _build_roles("relation", relation, label=label_column or bare_column)


def _build_roles(role: str, id_column: str | None, **attributes: str | None) -> dict[str, str]:
    """Return a role's column, with the columns of its label and type where those are different ones."""
    if not id_column:
        return {}
    others = {name: column for name, column in attributes.items() if column and column != id_column}
    return {role: id_column} | {f"{role}_{name}": column for name, column in others.items()}
