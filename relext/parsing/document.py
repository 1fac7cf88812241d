"""Documents and their parses, as plain lists that are independent of spaCy's vocabulary."""

from __future__ import annotations

import json
import zlib
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kge_pyg.errors import InputError
from relext.languages.normalization import normalize_doc

if TYPE_CHECKING:
    from spacy.tokens import Doc

_MAX_UNCHECKED_TOKENS = 3
_UNLINKED_ID = "NIL"  # of spaCy's entity linker
_COMMON_LABELS = frozenset(
    """acl advmod amod appos attr aux case compound conj det dobj flat intj neg nmod npadvmod nsubj
    nsubj:pass nsubjpass nummod obj obl pobj poss prep relcl xcomp""".split()  # noqa: SIM905
)


class EntitySpan(NamedTuple):
    """A mention that the user annotated: character offsets, and its entity's id, type and name, or ""."""

    start: int
    end: int
    id: str = ""
    type: str = ""
    name: str = ""


class Metadata(NamedTuple):
    """What the input gives besides a text. It is never cached.

    `page_starts` has the character offset of each page of a paginated format. `entity_spans` replace
    mention detection, unless they are None.
    """

    page_starts: tuple[int, ...] = ()
    entity_spans: tuple[EntitySpan, ...] | None = None

    def get_page(self, offset: int) -> int | None:
        """Return the 1-based page of the character `offset`, or None without pages."""
        return bisect(self.page_starts, offset) or None


_NO_METADATA = Metadata()


@dataclass
class Parse:
    """Token annotations without white-space tokens. `starts` and `ends` are offsets into `text`.

    `heads` are token indices, and a root is its own head. `entities` are (start, end, label) token spans.
    """

    text: str
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    lemmas: list[str] = field(default_factory=list)
    pos: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    deps: list[str] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    sentence_starts: list[int] = field(default_factory=list)
    entities: list[tuple[int, int, str]] = field(default_factory=list)
    language: str = "en"
    metadata: Metadata = _NO_METADATA

    @classmethod
    def from_doc(cls, doc: Doc) -> Parse:
        if len(doc) and not doc.has_annotation("DEP"):
            raise InputError(
                "This Doc has no dependency parse. Pass its text, or use a pipeline with a parser."
            )
        labels = {token.dep_ for token in doc}
        if len(doc) > _MAX_UNCHECKED_TOKENS and labels.isdisjoint(_COMMON_LABELS) and doc.lang_ != "de":
            raise InputError(
                f"This Doc has the dependency labels {', '.join(sorted(labels)[:8])}. "
                "relext needs spaCy's English labels or Universal Dependencies."
            )
        parse = cls(doc.text)
        parse.append_passage(doc, range(len(parse.text)))
        if any(entity.kb_id_ for entity in doc.ents):
            spans = (
                EntitySpan(e.start_char, e.end_char, "" if e.kb_id_ == _UNLINKED_ID else e.kb_id_, e.label_)
                for e in doc.ents
            )
            parse.metadata = Metadata(entity_spans=tuple(spans))
        return parse

    def append_passage(self, doc: Doc, offsets: Sequence[int]) -> None:
        """Append the tokens of `doc`. `offsets` maps each character of `doc` to its offset in `text`."""
        doc, self.language = normalize_doc(doc), doc.lang_
        rows = doc.to_array(["IDX", "LENGTH", "LEMMA", "POS", "TAG", "DEP", "IS_SPACE"]).tolist()
        heads = (doc.to_array("HEAD").astype(np.int64) + np.arange(len(doc))).tolist()
        strings = doc.vocab.strings
        token_indices = [len(self.starts)]
        for row in rows:
            token_indices.append(token_indices[-1] + (not row[-1]))
        for index, (start, length, lemma, pos, tag, dep, is_space) in enumerate(rows):
            if is_space:
                continue
            head = heads[index]
            while rows[head][-1] and heads[head] != head:
                head = heads[head]
            self.starts.append(offsets[start])
            self.ends.append(offsets[start + length - 1] + 1)
            self.lemmas.append((strings[lemma] or doc[index].text).lower())
            self.pos.append(strings[pos])
            self.tags.append(strings[tag])
            self.deps.append(strings[dep].lower())
            self.heads.append(token_indices[index if rows[head][-1] else head])
        self.sentence_starts += [
            token_indices[s.start] for s in doc.sents if token_indices[s.start] < token_indices[s.end]
        ]
        self.entities += [
            (token_indices[e.start], token_indices[e.end], e.label_) for e in doc.ents if e.text.strip()
        ]

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in zip(self.starts, self.ends, strict=True)]

    @cached_property
    def lowercase_words(self) -> list[str]:
        return [word.lower() for word in self.words]

    @cached_property
    def sentences(self) -> list[range]:
        return list(map(range, self.sentence_starts, [*self.sentence_starts[1:], len(self)]))

    @cached_property
    def sentence_indices(self) -> list[int]:
        return [index for index, tokens in enumerate(self.sentences) for _ in tokens]

    @cached_property
    def entity_labels(self) -> list[str]:
        """The NER label of each token, or ""."""
        labels = [""] * len(self)
        for start, end, label in self.entities:
            labels[start:end] = [label] * (end - start)
        return labels

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.heads]
        for token, head in enumerate(self.heads):
            if head != token:
                children[head].append(token)
        return children

    def is_sentence_start(self, token: int) -> bool:
        """Whether `token` is sentence-initial, so that its capitalization is uninformative."""
        first = self.sentence_starts[self.sentence_indices[token]]
        return token == first or (token == first + 1 and self.words[first] in '"“(')

    def get_offsets(self, start: int, end: int) -> tuple[int, int]:
        """Return the character offsets of the token span [`start`, `end`)."""
        return self.starts[start], self.ends[end - 1]

    def get_surface(self, start: int, end: int) -> str:
        """Return the text of the token span [`start`, `end`), with single spaces."""
        return " ".join(self.text[self.starts[start] : self.ends[end - 1]].split())

    def to_bytes(self) -> bytes:
        """Serialize the annotations, without `text` and `metadata`."""
        columns = [getattr(self, name) for name in list(self.__dataclass_fields__)[1:-1]]
        return zlib.compress(json.dumps(columns, separators=(",", ":")).encode(), 1)

    @classmethod
    def from_bytes(cls, text: str, serialized: bytes) -> Parse:
        return cls(text, *json.loads(zlib.decompress(serialized)))


class Document(NamedTuple):
    """A text with its id. `parse` is set only if the document was given as a spaCy `Doc`."""

    id: str
    text: str
    parse: Parse | None = None
    metadata: Metadata = _NO_METADATA
