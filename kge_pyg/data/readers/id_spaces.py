"""Whether two columns share their ids, as employee and manager do, or not, as user and movie do."""

import re

import polars as pl

from kge_pyg.errors import InputError, format_option
from kge_pyg.files import is_numeric_column

from .header_words import ID_WORDS, SIDE_WORDS, get_header_word, remove_data_type, split_header_tokens

# Two words of one group may name the same entities. Words of different groups do not.
_KIND_GROUPS = (
    "user customer client member person people student author player reviewer viewer buyer shopper "
    "patient employee visitor reader listener rater learner account voter",
    "artist actor director",
    "teacher doctor",
    "item product sku listing asin",
    "movie film show video anime",
    "paper article document doc publication page post",
    "drug compound chemical molecule",
    "gene protein",
    "disease phenotype symptom illness diagnosis",
    "song track",
    "book isbn",
    "company business firm shop store merchant restaurant vendor supplier organization",
    "place location city venue poi",
    "word term token keyword tag",
    "order basket transaction invoice session",
    "question problem exercise",
    "group team club community department",
    "category genre topic",
    "repo repository project",
    *("album", "playlist", "game", "app", "course", "skill", "job", "recipe", "ingredient", "event"),
    *("ad", "hotel", "pathway", "tissue", "sample", "cell", "country", "school", "device", "brand", "joke"),
)
_KINDS = {word: index for index, group in enumerate(_KIND_GROUPS) for word in group.split()}
# These name a position in a relation, which does not determine the entity type.
_RELATIONAL_TEXT = (
    "friend follower followee followed following manager boss supervisor parent child spouse father mother "
    "sibling sender recipient receiver caller callee cited citing reference neighbor neighbour similar "
    "related other next previous winner loser origin home away left right first second ancestor descendant "
    "predecessor successor trustor trustee ratee partner contact mentor advisor "
    "prerequisite who whom"
)
_RELATIONAL_WORDS = frozenset(_RELATIONAL_TEXT.split())
_SIDE_TOKENS = frozenset(word for pair in SIDE_WORDS for word in pair)
_FILLER_WORDS = frozenset(
    [
        *ID_WORDS,
        *("idx", "index", "code", "no", "num", "number", "name"),
        *("node", "entity", "vertex", "col", "column"),
    ]
)
_MIN_EXPECTED_LOOPS = 4


def get_id_kind(column: str) -> str | None:
    """Return the kind of entity that a column's name mentions, if it is a known one or a Neo4j id space.

    >>> [get_id_kind(name) for name in ("movieId", "USERID", "products", ":END_ID(Band)", "source")]
    ['movie', 'user', 'product', 'Band', None]
    """
    return _get_neo4j_space(column) or next((word for word in _get_words(column) if word in _KINDS), None)


def find_id_spaces(
    first: pl.Series,
    second: pl.Series,
    separate_ids: bool | None,
    source: str,
    relations: pl.Series | None = None,
) -> tuple[str, str] | None:
    """Return a type for each of two columns if equal ids in them are different entities, else None.

    Args:
        first: The ids of one column as strings, under its header.
        second: The ids of the other column, row by row.
        separate_ids: The user's choice, if any.
        source: The name of the table, for messages.
        relations: The relation of each row, if there is one.

    Raises:
        InputError: The columns share integer ids, and neither the header nor the rows decide.
    """
    first_type, second_type = (
        get_id_kind(part.name) or "_".join(_get_words(part.name)) for part in (first, second)
    )
    is_named = first_type and second_type and first_type != second_type
    types = (first_type, second_type) if is_named else ("head", "tail")
    if separate_ids is not None:
        return types if separate_ids else None
    is_separate = _compare_headers(first.name, second.name)
    if is_separate is False:
        return None
    common_ids = first.unique().filter(first.unique().is_in(second.unique().implode()))
    # Equal names or accession numbers are one entity, but every table counts its rows from 0 or 1.
    is_numeric = 2 * common_ids.str.contains(r"^\d+(\.0)?$").sum() > len(common_ids)
    if not is_numeric and not (len(common_ids) and _get_neo4j_space(first.name)):
        return None
    if relations is not None and _is_overlap_by_relation(first, second, relations):
        return None
    if is_separate is None:
        is_separate = _compare_rows(first, second)
    if is_separate is None:
        raise InputError(
            f"{source}: the columns {first.name} and {second.name} both have the id {common_ids.min()!r}. "
            f"Pass {format_option('separate_ids', True)} if those are two entities, or "
            f"{format_option('separate_ids', False)} if they are one."
        )
    return types if is_separate else None


def _get_neo4j_space(column: str) -> str | None:
    match = re.search(r":(START_|END_)?ID\((.+)\)$", column)
    return match[2] if match else None


def _get_words(column: str) -> list[str]:
    """Return the informative words of a header, in the singular and without a joined "id"."""
    known = _KINDS.keys() | _RELATIONAL_WORDS | _SIDE_TOKENS | _FILLER_WORDS
    words = []
    for token in split_header_tokens(remove_data_type(column)):
        forms = (token, token.removesuffix("id"), token.removesuffix("s"))
        words.append(next((form for form in forms if form in known), token))
    return [word for word in words if len(word) > 1 and word not in _FILLER_WORDS]


def _compare_headers(first: str, second: str) -> bool | None:
    """Return whether two headers name different kinds of entity, or None if that is undetermined."""
    spaces = _get_neo4j_space(first), _get_neo4j_space(second)
    if all(spaces):
        return spaces[0] != spaces[1]
    first_words, second_words = set(_get_words(first)), set(_get_words(second))
    first_kinds, second_kinds = first_words & _KINDS.keys(), second_words & _KINDS.keys()
    if first_kinds & second_kinds:
        return False
    if first_kinds and second_kinds:
        return {_KINDS[word] for word in first_kinds}.isdisjoint(map(_KINDS.get, second_kinds)) or None
    words = first_words | second_words
    if words & _RELATIONAL_WORDS or first_words - _SIDE_TOKENS == second_words - _SIDE_TOKENS:
        return False
    return None


def _is_overlap_by_relation(first: pl.Series, second: pl.Series, relations: pl.Series) -> bool:
    """Whether only some relations cause the overlap, as "resembles" does under "drug, effect, disease"."""
    is_foreign_key = any(get_header_word(cells.name).endswith("id") for cells in (first, second))
    if is_foreign_key or is_numeric_column(relations):
        return False
    for cells, others in ((second, first), (first, second)):
        rows = pl.DataFrame({"relation": relations, "is_common": cells.is_in(others.unique().implode())})
        groups = rows.group_by("relation").agg(size=pl.len(), fraction=pl.col("is_common").mean())
        disjoint_count = int(groups.filter(fraction=0)["size"].sum())
        common_count = int(groups.filter(pl.col("fraction") > 0.75)["size"].sum())
        if (
            common_count
            and 3 * disjoint_count >= rows.height
            and common_count + disjoint_count > 0.9 * rows.height
        ):
            return True
    return False


def _compare_rows(first: pl.Series, second: pl.Series) -> bool | None:
    """Return whether the rows indicate two id spaces, or None if there are too few rows.

    Within one space, edges are often mirrored and rarely loops, and both columns have the same range of
    ids. Across two spaces, mirrored edges and loops occur by chance.
    """
    pairs = pl.DataFrame({"first": first, "second": second}).unique()
    loop_count = (pairs["first"] == pairs["second"]).sum()
    mirrored = pairs.join(pairs.select(first="second", second="first"), on=["first", "second"], how="semi")
    if mirrored.height - loop_count > 0.9 * pairs.height:
        return False
    counts = (
        pairs["first"].value_counts().join(pairs["second"].value_counts(), left_on="first", right_on="second")
    )
    expected_count = (counts["count"].cast(pl.Float64) * counts["count_right"]).sum() / pairs.height
    is_significant = expected_count >= _MIN_EXPECTED_LOOPS
    if loop_count:
        return True if is_significant and expected_count / 2 <= loop_count <= 2 * expected_count else None
    low, high = sorted(pairs.select(pl.all().cast(pl.Float64, strict=False).max().fill_null(0)).row(0))
    return False if is_significant or low >= 0.8 * high else None
