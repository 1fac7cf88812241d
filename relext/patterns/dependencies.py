"""Collapsed dependencies of a sentence, identical for spaCy's English labels and Universal Dependencies.

Prepositions become edge labels, passives become active, and a copula is replaced by its predicate noun.
Edges are propagated to conjuncts, appositions and relative pronouns, so that no path passes through them.
"""

from collections import defaultdict
from typing import NamedTuple

from relext.parsing.document import Parse

# The values are part of the feature names in stored models.
SUBJECT, OBJECT, MODIFIER, CLAUSE, AND, ADJUNCT = "SUBJ", "OBJ", "MOD", "CLAUSE", "AND", "BESIDE"

_ROLES = {
    **dict.fromkeys(["nsubj", "csubj", "obl:agent"], SUBJECT),
    **dict.fromkeys(["nsubjpass", "nsubj:pass", "csubjpass", "dobj", "obj", "attr", "oprd", "acomp"], OBJECT),
    **dict.fromkeys(["compound", "amod", "nmod", "nummod", "flat"], MODIFIER),
    **dict.fromkeys(["xcomp", "ccomp", "advcl", "acl", "relcl", "parataxis"], CLAUSE),
    **dict.fromkeys(["poss", "nmod:poss"], "of"),
    **dict.fromkeys(["dative", "iobj"], "to"),
    **dict.fromkeys(["appos", "npadvmod", "advmod", "obl", "dep", "pobj", "pcomp", "prep"], ADJUNCT),
}
_LABELS_WITHOUT_EDGE = {"aux", "auxpass", "case", "cc", "det", "mark", "punct"}
_PREPOSITION_OBJECTS = {"pobj", "pcomp", "prep"}
_RELATIVE_PRONOUNS = {"who", "whom", "whose", "which", "that", "where"}
_VERBS = ("VERB", "AUX")
_MAX_PAIRED_CONJUNCTS = 8


class Edge(NamedTuple):
    """`label` is one of this module's grammatical roles, or a lowercase preposition."""

    governor: int
    label: str
    dependent: int


def build_sentence_edges(parse: Parse, sentence: range, mention_roots: dict[int, int]) -> list[Edge]:
    """Return the collapsed edges. `mention_roots` maps each token of a mention to the mention's root."""
    edges: list[Edge] = []
    previous_conjuncts: dict[int, int] = {}
    appositions: dict[int, int] = {}
    prepositions = _find_prepositions(parse, sentence) - mention_roots.keys()
    for token in sentence:
        head, dep = parse.heads[token], parse.deps[token]
        if token in prepositions or (dep in _LABELS_WITHOUT_EDGE and head not in prepositions):
            continue
        governor = mention_roots.get(head, head)
        if governor == mention_roots.get(token, token):
            continue
        if dep == "conj" and _is_parenthetical(parse, token, mention_roots):
            edges.append(Edge(governor, ADJUNCT, mention_roots.get(token, token)))
        elif dep == "conj":
            previous_conjuncts[mention_roots.get(token, token)] = governor
        elif dep == "appos" and (governor in mention_roots) != (token in mention_roots):
            appositions[mention_roots.get(token, token)] = governor
        elif edge := _make_basic_edge(parse, token, mention_roots, prepositions):
            edges.append(edge)

    conjuncts = _group_conjuncts(previous_conjuncts)
    edges = _collapse_copulas(parse, _add_implicit_subjects(parse, edges, conjuncts), mention_roots)
    for appositive, anchor in appositions.items():
        name, noun = (appositive, anchor) if appositive in mention_roots else (anchor, appositive)
        edges += [edge._replace(dependent=appositive) for edge in edges if edge.dependent == anchor]
        edges.append(Edge(noun, SUBJECT, name))
    for first, others in conjuncts.items():
        edges += [e._replace(dependent=other) for e in edges if e.dependent == first for other in others]
        members = [first, *others]
        for index, member in enumerate(members):
            edges += [Edge(member, AND, other) for other in members[index + 1 :][:_MAX_PAIRED_CONJUNCTS]]
    return [edge for edge in edges if edge.governor != edge.dependent]


def _is_parenthetical(parse: Parse, token: int, mention_roots: dict[int, int]) -> bool:
    """Whether the name at `token` opens a parenthesis after its head: "aspirin (Bayer, Berlin)"."""
    start = token
    while start in mention_roots and mention_roots.get(start - 1) == mention_roots[token]:
        start -= 1
    return token in mention_roots and parse.heads[token] < start - 1 and parse.words[start - 1] == "("


def _find_prepositions(parse: Parse, sentence: range) -> set[int]:
    deps = parse.deps
    heads = {parse.heads[t] for t in sentence if deps[t] in _PREPOSITION_OBJECTS}
    heads = {token for token in heads if parse.heads[token] != token}
    return {t for t in heads if deps[t] in ("prep", "agent", "dative") or parse.pos[t] == "ADP"}


def _make_basic_edge(
    parse: Parse, token: int, mention_roots: dict[int, int], prepositions: set[int]
) -> Edge | None:
    head, dep = parse.heads[token], parse.deps[token]
    label = _ROLES.get(dep) or _ROLES.get(dep.partition(":")[0])
    if head in prepositions:
        label = parse.lowercase_words[head]
        while head in prepositions:
            head = parse.heads[head]
    elif dep.startswith(("obl", "nmod")) and label not in ("of", SUBJECT):
        cases = [c for c in parse.children[token] if parse.deps[c] == "case" and c not in mention_roots]
        label = parse.lowercase_words[cases[-1]] if cases else label
    elif (
        dep == "advmod" and token in mention_roots and parse.pos[token] == "ADV" and parse.pos[head] == "VERB"
    ):
        # The tagger labeled a rare name as an adverb.
        label = SUBJECT if token < head else OBJECT
    if label == "by" and is_passive(parse, head) and head not in mention_roots:
        label = SUBJECT
    return Edge(mention_roots.get(head, head), label, mention_roots.get(token, token)) if label else None


def is_passive(parse: Parse, verb: int) -> bool:
    auxiliaries = [child for child in parse.children[verb] if parse.deps[child].startswith("aux")]
    if any("pass" in parse.deps[child] for child in parse.children[verb]):
        return True
    if parse.tags[verb] != "VBN" or auxiliaries or any("obj" in parse.deps[c] for c in parse.children[verb]):
        return False
    has_subject = any(parse.deps[child] == "nsubj" for child in parse.children[verb])
    has_agent = any(parse.deps[child] == "agent" for child in parse.children[verb])
    return has_agent or not has_subject


def _group_conjuncts(previous_conjuncts: dict[int, int]) -> dict[int, list[int]]:
    """Map each first conjunct to the later ones. spaCy chains them; Universal Dependencies does not."""
    groups = defaultdict(list)
    first_conjuncts: dict[int, int] = {}
    for token, previous in sorted(previous_conjuncts.items()):
        first_conjuncts[token] = first_conjuncts.get(previous, previous)
        groups[first_conjuncts[token]].append(token)
    return groups


def _add_implicit_subjects(parse: Parse, edges: list[Edge], conjuncts: dict[int, list[int]]) -> list[Edge]:
    """Link each clause to its implicit subject, and replace a relative pronoun with its antecedent."""
    subjects = {e.governor: e.dependent for e in edges if parse.deps[e.dependent].startswith("nsubj")}
    clauses = [(edge.dependent, edge.governor) for edge in edges if edge.label == CLAUSE]
    clauses += [
        (verb, first) for first, verbs in conjuncts.items() for verb in verbs if parse.pos[verb] in _VERBS
    ]
    for verb, governor in sorted(clauses):
        dep = parse.deps[verb]
        if "relcl" in dep and (pronoun := _find_relative_pronoun(parse, verb)) is not None:
            edges = [e._replace(dependent=governor) if e.dependent == pronoun else e for e in edges]
            subjects |= {head: governor for head, subject in subjects.items() if subject == pronoun}
        elif verb not in subjects:
            subject = governor if dep.startswith(("acl", "relcl")) else subjects.get(governor)
            if subject is not None:
                subjects[verb] = subject
                edges.append(Edge(verb, OBJECT if is_passive(parse, verb) else SUBJECT, subject))
        elif "relcl" in dep:
            edges.append(Edge(verb, OBJECT, governor))
    linked = {(edge.governor, edge.dependent) for edge in edges}
    return [e for e in edges if not (e.label == CLAUSE and (e.dependent, e.governor) in linked)]


def _find_relative_pronoun(parse: Parse, verb: int) -> int | None:
    descendants = [token for child in parse.children[verb] for token in (child, *parse.children[child])]
    pronouns = (
        t
        for t in descendants
        if t < verb
        and (parse.lowercase_words[t] in _RELATIVE_PRONOUNS or parse.tags[t] == "WP")
        and parse.deps[t] != "mark"
    )
    return next(pronouns, None)


def _collapse_copulas(parse: Parse, edges: list[Edge], mention_roots: dict[int, int]) -> list[Edge]:
    """Replace a copula with its predicate, so that "X is a historian at Y" equals "X, a historian at Y"."""
    predicates: dict[int, int] = {}
    for governor, label, dependent in edges:
        if label == OBJECT and parse.lemmas[governor] == "be" and governor not in mention_roots:
            predicates.setdefault(governor, dependent)
    if not predicates:
        return edges
    subjects = {edge.governor: edge.dependent for edge in reversed(edges) if edge.label == SUBJECT}
    collapsed = []
    for edge in edges:
        governor, label, dependent = edge
        if governor not in predicates and dependent not in predicates:
            collapsed.append(edge)
            continue
        subject = subjects.get(governor) if predicates.get(governor) in mention_roots else None
        if subject is not None and subject not in mention_roots:
            # "The capital of X is Y" says that Y is the capital.
            collapsed.append(Edge(subject, SUBJECT if label == OBJECT else label, dependent))
        else:
            collapsed.append(
                Edge(predicates.get(governor, governor), label, predicates.get(dependent, dependent))
            )
    return collapsed
