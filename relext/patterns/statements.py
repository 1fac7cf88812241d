"""Extract the pattern of each pair of mentions within a sentence."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise, product

from relext.mentions.mention import LITERAL_TYPES, Entity, Mention
from relext.mentions.word_lists import make_word_set
from relext.parsing.document import Parse
from relext.patterns.clauses import Clause, find_clauses
from relext.patterns.coordination import Coordination, MentionPair, analyze_coordination
from relext.patterns.dependencies import (
    ADJUNCT,
    AND,
    CLAUSE,
    MODIFIER,
    OBJECT,
    SUBJECT,
    build_sentence_edges,
    is_passive,
)
from relext.patterns.negation import find_unasserted_tokens, has_cue_word, is_in_scope
from relext.patterns.notation import format_slot
from relext.patterns.paths import DependencyPath, SentenceGraph
from relext.patterns.shapes import SentenceShape

# A mention pairs with this many following mentions and with the first, so a long list takes linear time.
SENTENCE_WINDOW_SIZE = 15
_MAX_SURFACE_GAP_LENGTH = 4
_MAX_CUE_GAP_LENGTH = 6
# Z stands for any name: "Acme's Tom Hill".
_ASSOCIATES = make_word_set(
    """Z ally aunt brother colleague competitor cousin daughter father friend grandfather grandmother husband
    mother nephew niece parent partner rival sister son teacher uncle wife"""
)
_ARGUMENTS = ("nsubj", "nsubjpass", "dobj", "obj", "pobj")


@dataclass(slots=True)
class Statement:
    """Two mentions of one sentence, in order. In `pattern`, X is the first; it is empty without a path.

    If `is_neutral`, the sentence neither asserts nor denies a relation: the mentions are only items of one
    list, or the clause is about a relative of the first.
    """

    entities: tuple[int, int]
    mentions: tuple[Mention, Mention]
    pattern: str
    path: DependencyPath
    is_asserted: bool
    mentions_between: int
    is_neutral: bool = False


@dataclass(slots=True)
class DocumentStatements:
    """The statements of a document, and the syntactic context of each mention."""

    statements: list[Statement] = field(default_factory=list)
    incident_edges: dict[Mention, list[str]] = field(default_factory=dict)
    governor_phrases: dict[Mention, str] = field(default_factory=dict)
    unasserted_mentions: set[Mention] = field(default_factory=set)


def find_statements(parse: Parse, entities: list[Entity], roles: list[Collection[str]]) -> DocumentStatements:
    """`roles` has the knowledge base's roles of each entity, which show the names that are parallel."""
    by_sentence: dict[int, list[tuple[Mention, int]]] = defaultdict(list)
    for index, entity in enumerate(entities):
        for mention in entity.mentions:
            by_sentence[parse.sentence_indices[mention.find_root(parse)]].append((mention, index))
    syntax = DocumentStatements()
    for sentence_index, mentions in sorted(by_sentence.items()):
        mentions.sort(key=lambda pair: pair[0].start)
        _add_sentence_statements(parse, parse.sentences[sentence_index], mentions, roles, syntax)
    return syntax


def _add_sentence_statements(
    parse: Parse,
    sentence: range,
    mentions: list[tuple[Mention, int]],
    roles: list[Collection[str]],
    syntax: DocumentStatements,
) -> None:
    roots = [mention.find_root(parse) for mention, _ in mentions]
    mention_roots = {
        t: root for (m, _), root in zip(mentions, roots, strict=True) for t in range(m.start, m.end)
    }
    graph = SentenceGraph(parse, build_sentence_edges(parse, sentence, mention_roots), mention_roots)
    scope = find_unasserted_tokens(parse, sentence, mention_roots)
    for (mention, _), root in zip(mentions, roots, strict=True):
        syntax.incident_edges[mention] = _list_incident_edges(graph, root)
        syntax.governor_phrases[mention] = graph.format_governor_phrase(root, format_slot("Y", mention))
        if scope and is_in_scope(parse, root, scope):
            syntax.unasserted_mentions.add(mention)

    statements: dict[MentionPair, list[Statement]] = {}
    for index, (first, entity) in enumerate(mentions[:-1]):
        root, x, is_literal = roots[index], format_slot("X", first), first.entity_type in LITERAL_TYPES
        paths = graph.find_shortest_paths(root)
        stop = min(index + 1 + SENTENCE_WINDOW_SIZE, len(mentions)) if index else len(mentions)
        for second_index in range(index + 1, stop):
            second, other_entity = mentions[second_index]
            if entity == other_entity or (is_literal and second.entity_type in LITERAL_TYPES):
                continue
            path, gap = paths.get(roots[second_index], ()), range(first.end, second.start)
            statement = Statement(
                (entity, other_entity), (first, second), "", path, True, second_index - index - 1
            )
            statements[index, second_index] = [statement]
            is_adjacent = second_index == index + 1
            if is_adjacent and _is_misparsed(parse, (root, roots[second_index]), gap, path):
                words = [parse.lemmas[token] for token in gap if parse.pos[token] != "DET"]
                statement.pattern = " ".join([x, *words, format_slot("Y", second)])
                statement.is_asserted = scope.isdisjoint((*gap, root, roots[second_index]))
            elif path:
                statement.pattern = graph.format_path(root, path, x, format_slot("Y", second))
                statement.is_neutral = _is_about_associate(parse, path)
                statement.is_asserted = not statement.is_neutral and not (
                    scope and _is_path_in_scope(statement, root, scope, syntax.unasserted_mentions)
                )
            elif scope:
                statement.is_asserted = syntax.unasserted_mentions.isdisjoint((first, second))
            if is_adjacent and _is_hedged_gap(parse, gap):
                statement.is_asserted = False
    if statements and parse.language == "en":
        shape = SentenceShape(
            parse, sentence, [mention for mention, _ in mentions], [roles[entity] for _, entity in mentions]
        )
        clauses = list(find_clauses(shape))
        for clause in clauses:
            _repair_statements(parse, clause, statements, scope)
        for clause, next_clause in pairwise(clauses):
            _separate_clauses(clause, next_clause, statements)
        _apply_coordination(analyze_coordination(shape), statements)
    syntax.statements += chain.from_iterable(statements.values())


def _repair_statements(
    parse: Parse, clause: Clause, statements: dict[MentionPair, list[Statement]], scope: set[int]
) -> None:
    """Add the pattern of `clause` before that of each pair whose dependency path contradicts it."""
    for key in product(clause.subjects, clause.objects):
        if not (group := statements.get(key)):
            continue
        parsed = group[-1]
        first, second = parsed.mentions
        pattern = clause.pattern.format(x=format_slot("X", first), y=format_slot("Y", second))
        is_hedged = clause.has_cue or clause.follows_cue
        if pattern != parsed.pattern and not _is_path_through_verb(parse, parsed.path, clause.verb):
            is_hedged |= clause.verb in scope or is_in_scope(parse, second.find_root(parse), scope)
            _add_pattern(group, pattern, parsed.is_asserted)
        for statement in group:
            statement.is_asserted &= not is_hedged


def _separate_clauses(first: Clause, second: Clause, statements: dict[MentionPair, list[Statement]]) -> None:
    """Undo the parser's reading of "A bought B and C bought D" in which B and C are one argument."""
    first_arguments, second_arguments = ({*clause.subjects, *clause.objects} for clause in (first, second))
    if first_arguments.isdisjoint(second_arguments):
        for key in product(first_arguments, second_arguments):
            for statement in statements.get(key, ()):
                if len(statement.path) == 2 and statement.path[0].token in (first.verb, second.verb):
                    statement.is_asserted = False


def _is_path_through_verb(parse: Parse, path: DependencyPath, verb: int) -> bool:
    """Whether `path` leads from an argument up to `verb`, and down through arguments."""
    if len(path) < 2 or path[0].token != verb or parse.pos[verb] != "VERB":
        return False
    is_argument = (
        path[0].label == (OBJECT if is_passive(parse, verb) else SUBJECT) and not path[0].is_downward
    )
    is_date = parse.tags[path[1].token] == "CD" and len(path) == 2
    has_arguments = all(step.is_downward and step.label not in (ADJUNCT, CLAUSE, AND) for step in path[1:])
    has_arguments &= all(step.word != "Z" for step in path[1:-1])
    return is_argument and (is_date or (has_arguments and path[1].label not in (MODIFIER, path[0].label)))


def _add_pattern(group: list[Statement], pattern: str, is_asserted: bool) -> None:
    """Put a statement with `pattern` first in `group`. The parser's stays, as stored models know it."""
    if not group[0].pattern:
        group[0].pattern, group[0].is_asserted = pattern, is_asserted
    elif all(statement.pattern != pattern for statement in group):
        group.insert(0, replace(group[0], pattern=pattern, path=(), is_asserted=is_asserted))


def _apply_coordination(coordination: Coordination, statements: dict[MentionPair, list[Statement]]) -> None:
    for key, source_key in coordination.sources.items():
        group, sources = statements.get(key), statements.get(source_key)
        if not (group and sources) or key == source_key:
            continue
        if all(
            format_slot("", a) == format_slot("", b)
            for a, b in zip(group[0].mentions, sources[0].mentions, strict=True)
        ):
            for source in reversed(sources):
                if source.pattern:
                    _add_pattern(group, source.pattern, source.is_asserted)
        for statement in group:
            statement.is_asserted &= sources[0].is_asserted
    for key in coordination.mismatched:
        for statement in statements.get(key, ()):
            statement.is_asserted = False
    for key in coordination.listed:
        for statement in statements.get(key, ()):
            # Names of different types may be an apposition instead, unless the parser also reads a list.
            first, second = statement.mentions
            if first.entity_type == second.entity_type or all(
                s.label in (AND, ADJUNCT) for s in statement.path
            ):
                statement.is_asserted, statement.is_neutral = False, True


def _is_path_in_scope(statement: Statement, root: int, scope: set[int], unasserted: set[Mention]) -> bool:
    if statement.path[0].label == AND and unasserted.issuperset(statement.mentions):
        return True  # "no link between A and B"
    return root in scope or any(step.token in scope for step in statement.path)


def _is_hedged_gap(parse: Parse, gap: range) -> bool:
    """Whether the few words between two mentions are one predicate with a cue, whatever its parse."""
    if len(gap) > _MAX_CUE_GAP_LENGTH or not has_cue_word(parse, gap):
        return False
    words = parse.lowercase_words[gap.start : gap.stop]
    return all(word.isalpha() and word not in ("and", "but", "or") for word in words)


def _is_about_associate(parse: Parse, path: DependencyPath) -> bool:
    """Whether `path` is like that of "X's father was born in Y", whose verb says nothing of X."""
    if len(path) < 3 or path[0].label != "of" or path[0].word not in _ASSOCIATES or path[1].is_downward:
        return False
    is_subject = parse.deps[path[0].token].startswith("nsubj") and parse.pos[path[1].token] == "VERB"
    return is_subject and path[1].word not in ("become", "call", "include", "name")


def _is_misparsed(parse: Parse, roots: tuple[int, int], gap: range, path: DependencyPath) -> bool:
    """Whether the parser confused a noun and a verb, so that the words in `gap` are the better pattern."""
    if not 0 < len(gap) <= _MAX_SURFACE_GAP_LENGTH or not all(parse.words[token].isalpha() for token in gap):
        return False
    is_predicate = any(parse.pos[root] == "VERB" and parse.deps[root] not in _ARGUMENTS for root in roots)
    if is_predicate or all(step.label == MODIFIER for step in path):
        return True
    # "Aspirin treats" was tagged as a plural noun.
    return parse.tags[gap.start] == "NNS" and path[0].label == MODIFIER


def _list_incident_edges(graph: SentenceGraph, root: int) -> list[str]:
    """Return up to four edges at a mention, such as `<in bear`, with the incoming ones first."""
    return [step.notation for step in sorted(graph.steps[root], key=lambda step: step.is_downward)[:4]]
