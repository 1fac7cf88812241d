"""Convert the TIGER dependencies of spaCy's German pipelines to Universal Dependencies.

In TIGER, prepositions, auxiliaries, copulas and conjunctions govern content words; in Universal
Dependencies they depend on them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

TIGER_LABELS = frozenset({"sb", "oa", "nk", "mo"})

_LABELS = {
    **{"sb": "nsubj", "oa": "obj", "oa2": "obj", "og": "obj", "da": "iobj", "sbp": "obl:agent", "op": "obl"},
    **{"ag": "nmod:poss", "pg": "nmod", "mnr": "nmod", "app": "appos", "par": "appos", "pnc": "flat"},
    **{"cj": "conj", "cd": "cc", "ju": "cc", "rc": "acl:relcl", "re": "ccomp", "rs": "parataxis"},
    **{"cp": "mark", "pm": "mark", "cm": "case", "ac": "case", "ng": "advmod", "svp": "compound:prt"},
    **{"ep": "expl", "ph": "expl", "pd": "xcomp", "cvc": "obl", "cc": "obl", "nmc": "nummod", "uc": "flat"},
}
_NOUN_KERNEL_LABELS = {"DET": "det", "ADJ": "amod", "NUM": "nummod", "PROPN": "appos", "NOUN": "appos"}
_NOMINALS = ("NOUN", "PROPN", "PRON", "NUM", "X")
_VERBS = ("VERB", "AUX")


def convert_tiger_tree(doc: Doc) -> tuple[list[int], list[str]]:
    """Return the head index and the Universal Dependencies label of each token."""
    heads, labels = [token.head.i for token in doc], [token.dep_ for token in doc]
    children = [[child.i for child in token.children] for token in doc]
    function_labels: dict[int, str] = {}
    for token in doc:
        dependents = [doc[child] for child in children[token.i] if child not in function_labels]
        content_word, function_label = _find_content_word(token, dependents, labels)
        if content_word is None:
            continue
        # The content word takes the position of the function word in the tree, and its dependents.
        old, new = token.i, content_word.i
        if heads[old] != old:
            siblings = children[heads[old]]
            siblings[siblings.index(old)] = new
        heads[new] = new if heads[old] == old else heads[old]
        labels[new] = "cj" if function_label == "cc" else labels[old]
        moved = [child for child in children[old] if child != new] + [old]
        for child in moved:
            heads[child] = new
        children[new] += moved
        children[old], function_labels[old] = [], function_label
    passives = {heads[index] for index, label in function_labels.items() if label == "aux:pass"}
    return heads, [
        function_labels.get(token.i) or _convert_label(token, label, doc[head], head in passives)
        for token, label, head in zip(doc, labels, heads, strict=True)
    ]


def _find_content_word(token: Token, dependents: list[Token], labels: list[str]) -> tuple[Token | None, str]:
    """Return the dependent that replaces the function word `token` as a head, and the label of `token`."""

    def find_dependent(label: str, parts_of_speech: tuple[str, ...] = ()) -> Token | None:
        matches = [child for child in dependents if labels[child.i] == label]
        if parts_of_speech:
            matches = [child for pos in parts_of_speech for child in matches if child.pos_ == pos]
        return next(iter(matches), None)

    if token.pos_ == "ADP":
        return find_dependent("nk", _NOMINALS), "case"
    if labels[token.i] == "cd":
        return find_dependent("cj"), "cc"
    if token.pos_ == "AUX":
        verb = find_dependent("oc", _VERBS) or find_dependent("pd", _VERBS)
        if verb is not None and not verb.tag_.endswith("FIN"):
            is_stative = labels[verb.i] == "pd" or verb.lower_ == "geboren"
            is_passive = verb.tag_ == "VVPP" and (token.lemma_ == "werden" or is_stative)
            return verb, "aux:pass" if is_passive else "aux"
        if token.lemma_ == "sein":
            return find_dependent("pd"), "cop"
    return None, ""


def _convert_label(token: Token, label: str, head: Token, is_passive: bool) -> str:
    is_verb = token.pos_ in _VERBS
    match label:
        case "ROOT" | "punct":
            return label
        case "sb" if is_verb:
            return "csubj"
        case "sb" if is_passive:
            return "nsubj:pass"
        case "nk":
            return _NOUN_KERNEL_LABELS.get(token.pos_, "amod")
        case "mo":
            return "advcl" if is_verb else "obl" if token.pos_ in _NOMINALS else "advmod"
        case "oc":
            return (
                "acl" if head.pos_ == "NOUN" else "xcomp" if token.tag_.endswith(("INF", "IZU")) else "ccomp"
            )
    return _LABELS.get(label, "dep")
