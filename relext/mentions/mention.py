"""Mentions, and the entities that they refer to."""

from dataclasses import dataclass, field

from relext.parsing.document import Parse

PERSON, DATE, AMOUNT = "PERSON", "DATE", "AMOUNT"
LITERAL_TYPES = (DATE, AMOUNT)
LOCATION_TYPES = ("GPE", "LOC", "FAC")

type Span = tuple[int, int]


@dataclass(slots=True, eq=False)
class Mention:
    """The token span [`start`, `end`). `entity_type` is the NER label, which is noisy.

    `full_name` is set if the text shortens the name, as an abbreviation does.
    """

    start: int
    end: int
    entity_type: str = ""
    is_name: bool = True
    full_name: str = ""

    def find_root(self, parse: Parse) -> int:
        """Return the syntactic head of the span."""
        for token in reversed(range(self.start, self.end)):
            head = parse.heads[token]
            if (head == token or not self.start <= head < self.end) and parse.deps[token] != "punct":
                return token
        return self.end - 1


@dataclass(slots=True, eq=False)
class Entity:
    """A cluster of coreferent mentions in one document. If `is_known`, `name` is its knowledge base id.

    The model sees `entity_type`. `type_name` is the annotated, declared or learned type, for the output.
    `label` is set if `name` is an id from the user's annotations.
    """

    name: str
    is_known: bool
    entity_type: str = ""
    mentions: list[Mention] = field(default_factory=list)
    type_name: str = ""
    label: str = ""
