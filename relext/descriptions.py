"""The user's description of a relation: its phrases, and the types of entity that it joins."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kge_pyg.files.table import normalize_header
from relext.matrix.instances import PairInstances

# Usual type names, and the labels that spaCy's pipelines give to such entities.
_LABEL_GROUPS = {
    "person people human per": "person per",
    "organization organisation company institution university org": "org",
    "location place city town country state region gpe loc": "gpe loc fac",
    "date year time": "date",
    "amount number quantity money": "amount",
    "work workofart book film album song": "workofart misc",
    "nationality norp": "norp misc",
    "product": "product misc",
    "event": "event misc",
}
_LABELS_BY_TYPE = {name: labels.split() for names, labels in _LABEL_GROUPS.items() for name in names.split()}


class RelationDescription(NamedTuple):
    """In `phrases`, X is the head and Y the tail. No types means any type."""

    phrases: Sequence[str] = ()
    head_types: Sequence[str] = ()
    tail_types: Sequence[str] = ()


type Descriptions = Mapping[str, RelationDescription]


def match_types(declared_types: Sequence[str], entity_types: Sequence[str]) -> np.ndarray:
    """Return whether each of `entity_types` is one of `declared_types`.

    The entity recognizer leaves many names without a label, so those match any type of name that it knows.

    >>> match_types(["City"], ["GPE", "city", "PERSON", ""]).tolist()
    [True, True, False, True]
    >>> match_types(["Disease"], ["DISEASE", ""]).tolist()
    [True, False]
    """
    if not declared_types:
        return np.ones(len(entity_types), bool)
    accepted = set(map(normalize_header, declared_types))
    labels = {label for name in accepted for label in _LABELS_BY_TYPE.get(name, ())}
    accepted |= labels | ({""} if labels - {"date", "amount"} else set())
    is_accepted = {name: normalize_header(name) in accepted for name in set(entity_types)}
    return np.array([is_accepted[name] for name in entity_types], bool)


def match_row_types(
    instances: PairInstances, description: RelationDescription, rows: np.ndarray
) -> np.ndarray:
    """Return whether head and tail have the declared types. Row `2i + 1` is the reverse of instance `i`."""
    heads, tails = instances.get_row_entities(rows).T
    is_head, is_tail = (
        match_types(types, instances.entity_types)
        for types in (description.head_types, description.tail_types)
    )
    return is_head[heads] & is_tail[tails]
