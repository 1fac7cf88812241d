"""The types of entity that the relations join: the declared ones, or else clusters of roles."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relext.knowledge_base import KnowledgeBase

# Two roles have one type if this share of the smaller role's entities has both.
_MIN_ROLE_OVERLAP = 0.3


def find_known_type(entity: str, knowledge_base: KnowledgeBase, role_types: Mapping[str, str]) -> str:
    """Return the declared type of `entity`, or else the type of its most frequent role, or ""."""
    if declared_type := knowledge_base.types.get(entity):
        return declared_type
    role_counts = knowledge_base.role_counts.get(entity)
    return role_types.get(role_counts.most_common(1)[0][0], "") if role_counts else ""


def infer_role_types(knowledge_base: KnowledgeBase, entities: Collection[str]) -> dict[str, str]:
    """Return a type for each role of `entities`, such as `>treats`.

    It is the most frequent declared type in the role, or else the type of a larger role with many of the
    same entities, or else a description such as "head of treats".
    """
    members: dict[str, list[str]] = defaultdict(list)
    for entity in sorted(entities):
        for role in knowledge_base.role_counts.get(entity, ()):
            members[role].append(entity)
    role_types: dict[str, str] = {}
    for role in sorted(members, key=lambda role: (-len(members[role]), role)):
        votes = Counter(filter(None, map(knowledge_base.types.get, members[role]))) or Counter(
            entity_type
            for entity in members[role]
            for entity_type in sorted({role_types.get(r, "") for r in knowledge_base.role_counts[entity]})
            if entity_type
        )
        entity_type, count = max(votes.items(), key=lambda vote: vote[1], default=("", 0))
        description = f"{'head' if role[0] == '>' else 'tail'} of {_get_label(role[1:], knowledge_base)}"
        role_types[role] = entity_type if count >= _MIN_ROLE_OVERLAP * len(members[role]) else description
    return role_types


def _get_label(relation: str, knowledge_base: KnowledgeBase) -> str:
    return knowledge_base.relation_labels.get(relation, relation)
