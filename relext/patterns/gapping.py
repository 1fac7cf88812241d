"""Find the clauses that omit their verb, as in "Ida was born in Bergen and Tom in Dublin".

Each name of such a clause is a remnant, which replaces its correlate in the full clause before it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from relext.mentions.mention import LITERAL_TYPES, LOCATION_TYPES, PERSON
from relext.patterns.shapes import NAME_PHRASE, SentenceShape

# "and Tom Hale in Dublin", "; Tom Hale, in Dublin", "and her son in Dublin", "and Globex, Helix".
_GAPPED_CLAUSE = re.compile(
    rf"(?P<link>,?[&S]|[,.])(?P<first>{NAME_PHRASE}|D[JN]{{0,2}}[Nn])"
    rf"(?P<others>,?P{NAME_PHRASE}(?:P{NAME_PHRASE}){{0,3}}|,?D?M)(?=[,.&]|$)(?!,?R?[ABVn]|&M[ABV])"
)
_SINGLE_LOCATION_VERBS = ("based", "born", "buried", "died", "founded", "headquartered")
_MAX_CLAUSE_LENGTH = 40
_MAX_MARGIN = 4
_NEAREST_CORRELATE_BONUS = 1.5


class GappedClause(NamedTuple):
    """Mention indices. `correlates` maps each remnant, and each mention that both clauses share, to the
    mention that it stands for. `excluded` are the earlier mentions that are not arguments of this clause.
    """

    remnants: range
    correlates: dict[int, int]
    excluded: range


def find_gapped_clauses(shape: SentenceShape) -> Iterator[GappedClause]:
    codes, full_clause, previous_end = shape.codes, range(0), -1
    for match in _GAPPED_CLAUSE.finditer(codes):
        start = max(match.start() - _MAX_CLAUSE_LENGTH, 0)
        if is_first := match.start() != previous_end or full_clause.start < start:
            full_clause = range(max(codes.rfind(".", start, match.start()) + 1, start), match.start())
        # After only a comma, a single phrase may be an apposition instead.
        is_marked = match["link"] != "," or not is_first or bool(_GAPPED_CLAUSE.match(codes, match.end()))
        verb = max(codes.find(code, full_clause.start, full_clause.stop) for code in "Vn")
        units = shape.list_head_units(full_clause.start, full_clause.stop)
        if not (units and units[0] < verb and (correlates := _match_arguments(shape, match, units, verb))):
            continue
        argument = min(correlates.values())
        candidates = [index for unit in units if (index := shape.mention_indices[unit]) < argument]
        if heads := shape.list_heads(*match.span("first")):
            correlate = _select_correlate(shape, heads[-1], candidates)
            margin = _compute_similarity(shape, heads[-1], correlate)
            margin -= _compute_similarity(shape, heads[-1], argument)
            if margin < _get_min_margin(shape, match, heads[-1], verb, is_marked):
                continue
            correlates = {heads[-1]: correlate, **correlates}
        elif is_marked and shape.parse.tags[shape.tokens[match.start("first")]] == "PRP$":
            correlate = candidates[0]
        else:
            continue
        remnants, previous_end = shape.list_mentions(*match.span()), match.end()
        shared = {index: index for index in candidates if index < correlate}
        yield GappedClause(remnants, shared | correlates, range(correlate, remnants.start))


def _match_arguments(
    shape: SentenceShape, match: re.Match[str], units: list[int], verb: int
) -> dict[int, int]:
    """Map the remnants after the first to the mentions after `verb` with the same preposition, or to none."""
    correlates: dict[int, int] = {}
    remnant_units = shape.list_head_units(*match.span("others"))
    # The correlates end the full clause, except for an apposition such as "Bergen, Norway".
    units = units[-len(remnant_units) - 1 :]
    for remnant_unit in remnant_units:
        remnant, preposition = shape.mention_indices[remnant_unit], _get_preposition(shape, remnant_unit)
        is_literal = shape.mentions[remnant].entity_type in LITERAL_TYPES
        candidates = (
            index
            for unit in units
            if unit > verb
            and (index := shape.mention_indices[unit]) not in correlates.values()
            and _get_preposition(shape, unit) == preposition
            and (shape.mentions[index].entity_type in LITERAL_TYPES) == is_literal
        )
        if (correlate := next(candidates, None)) is None:
            return {}
        correlates[remnant] = correlate
    return correlates


def _get_preposition(shape: SentenceShape, unit: int) -> str:
    while unit > 1 and shape.codes[unit - 1] in "DJN":
        unit -= 1
    return shape.get_word(unit - 1) if shape.codes[unit - 1] in "PO" else ""


def _select_correlate(shape: SentenceShape, remnant: int, candidates: list[int]) -> int:
    """Prefer the nearest: in "Acme bought Beta in 1990 and Helix in 1995", Helix replaces Beta."""
    return max(
        candidates,
        key=lambda index: (
            _compute_similarity(shape, remnant, index) + _NEAREST_CORRELATE_BONUS * (index == candidates[-1])
        ),
    )


def _get_min_margin(
    shape: SentenceShape, match: re.Match[str], remnant: int, verb: int, is_marked: bool
) -> int:
    """Return by how much the first remnant must resemble its correlate more than the next argument.

    Otherwise it is a conjunct of that argument, as Paris is in "offices in Leeds and Paris in France".
    """
    if "P" not in match["others"]:  # with only commas, as in "A, B, C", it is rather a list
        return 0 if match["link"] in (",&", ".") else 1 if match["others"] == "M" else _MAX_MARGIN + 1
    if not is_marked:
        return 1
    if shape.get_word(verb) in _SINGLE_LOCATION_VERBS:
        return -2  # outweighs the NER labels alone
    return int(shape.mentions[remnant].entity_type in LOCATION_TYPES)


def _compute_similarity(shape: SentenceShape, one: int, other: int) -> int:
    """Return the evidence that two mentions are of one kind, from -2 to 2."""
    types = [shape.mentions[index].entity_type for index in (one, other)]
    kinds = {"GPE" if entity_type in LOCATION_TYPES else entity_type for entity_type in types}
    if len(kinds) == 1:
        similarity = int(kinds != {""})
    else:  # the NER model confuses most other types
        similarity = -(not kinds.isdisjoint(LITERAL_TYPES) or kinds == {PERSON, "GPE"})
    if shape.roles[one] and shape.roles[other]:
        similarity += 1 if any(role in shape.roles[other] for role in shape.roles[one]) else -1
    return similarity
