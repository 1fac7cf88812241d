"""Give a parse in another language the labels and tags that the rules for English test.

The dependencies become Universal Dependencies with marked passives and relative clauses. The tags become
those of the Penn Treebank, derived from the universal parts of speech and features.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from relext.languages.tiger import convert_tiger_tree

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

IRREALIS_TAG = "MD"
"""The tag of a verb in the future tense or the conditional mood, for which English has a modal."""

_TAGS_BY_POS = {"PROPN": "NNP", "ADJ": "JJ", "ADV": "RB", "ADP": "IN", "DET": "DT", "NUM": "CD"}
_PRONOUNS_BY_GENDER = {"Masc": "he", "Fem": "she"}
_AGENT_PREPOSITIONS = {"es": "por", "ca": "per", "pt": "por", "fr": "par", "it": "da", "nl": "door"}


def normalize_doc(doc: Doc) -> Doc:
    """Return an English `doc` itself, and a normalized copy of any other."""
    if doc.lang_ == "en" or not len(doc):
        return doc
    if doc.lang_ == "de" and not any(token.dep_.startswith(("nsubj", "det", "case", "obj")) for token in doc):
        heads, labels = convert_tiger_tree(doc)
    else:
        heads, labels = [token.head.i for token in doc], [_refine_label(token) for token in doc]
    return type(doc)(
        doc.vocab,
        words=[token.text for token in doc],
        spaces=[bool(token.whitespace_) for token in doc],
        lemmas=[_translate_pronoun(token, labels[token.i]) or token.lemma_ for token in doc],
        pos=[token.pos_ for token in doc],
        tags=[_derive_tag(token) for token in doc],
        heads=heads,
        deps=labels,
        ents=[f"{token.ent_iob_}-{token.ent_type_}" if token.ent_type_ else "O" for token in doc],
    )


def _refine_label(token: Token) -> str:
    """Add the subtypes that some treebanks omit."""
    label = token.dep_
    if label == "acl" and any(map(_is_relative_pronoun, token.lefts)):
        return "acl:relcl"
    if label in ("nsubj", "obj", "obl") and _is_passive(token.head):
        preposition = _AGENT_PREPOSITIONS.get(token.lang_)
        if any(child.dep_ == "case" and child.lower_ == preposition for child in token.lefts):
            return "obl:agent"
        return "nsubj:pass" if label == "nsubj" else label
    return label


def _is_passive(verb: Token) -> bool:
    return "VerbForm=Part" in verb.morph and any(
        child.dep_ == "aux:pass" or (child.dep_ == "aux" and child.lemma_ == "ser") for child in verb.lefts
    )


def _is_relative_pronoun(token: Token) -> bool:
    return "Rel" in token.morph.get("PronType", [])


def _derive_tag(token: Token) -> str:
    features = token.morph
    if token.pos_ in ("VERB", "AUX"):
        # German's conditional is its past subjunctive. The present subjunctive is for reported speech.
        is_past_subjunctive = token.lang_ == "de" and "Mood=Sub" in features and "Tense=Past" in features
        if is_past_subjunctive or "Mood=Cnd" in features or "Tense=Fut" in features:
            return IRREALIS_TAG
        if "VerbForm=Part" in features:
            return "VBN"
        return "VB" if "VerbForm=Inf" in features else "VBD" if "Tense=Past" in features else "VBZ"
    if token.pos_ == "NOUN":
        return "NNS" if "Number=Plur" in features else "NN"
    return "WP" if _is_relative_pronoun(token) else _TAGS_BY_POS.get(token.pos_, token.pos_)


def _translate_pronoun(token: Token, label: str) -> str | None:
    """Return "he" or "she" for a subject pronoun of the third person singular."""
    if token.pos_ == "PRON" and label.startswith("nsubj") and "Person=3" in token.morph:
        genders = token.morph.get("Gender", []) if "Number=Sing" in token.morph else []
        return _PRONOUNS_BY_GENDER.get("".join(genders))
    return None
