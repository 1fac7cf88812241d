"""The spaCy component `relext`. spaCy imports this module for every pipeline, so it is lightweight."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from spacy.language import Language
from spacy.tokens import Doc

if TYPE_CHECKING:
    from relext.extractor import RelationExtractor


class RelationComponent:
    """Sets `doc._.relations` to a list of plain dicts, which `DocBin` and `n_process` can serialize."""

    def __init__(self, model: str, min_score: float | None, include_known: bool) -> None:
        self.model = model
        self.min_score = min_score
        self.include_known = include_known
        self._extractor: RelationExtractor | None = None

    @property
    def extractor(self) -> RelationExtractor:
        """Loaded on first use, because `from_disk` replaces `model` with the pipeline's own copy."""
        from relext.extractor import RelationExtractor

        if self._extractor is None:
            self._extractor = RelationExtractor.load(self.model)
        return self._extractor

    def __call__(self, doc: Doc) -> Doc:
        doc._.relations = self.extractor.annotate(
            doc, min_score=self.min_score, include_known=self.include_known
        )
        return doc

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        self.extractor.save(path)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> RelationComponent:
        self.model, self._extractor = str(Path(path).resolve()), None
        return self


@Language.factory(
    "relext",
    default_config={"min_score": None, "include_known": True},
    requires=["token.dep"],
    assigns=["doc._.relations"],
)
def make_component(
    nlp: Language, name: str, model: str, min_score: float | None, include_known: bool
) -> RelationComponent:
    return RelationComponent(model, min_score, include_known)


if not Doc.has_extension("relations"):
    Doc.set_extension("relations", default=None)
