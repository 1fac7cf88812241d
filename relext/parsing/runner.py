"""Run a loaded spaCy pipeline at about twice the speed of `nlp.pipe`, with the same parses.

The parser and the entity recognizer are stepped from Python, and the rules for lemmas and parts of speech
run once for each tagged word. A pipeline with other components is run by `nlp.pipe`.
"""

from typing import Any

import numpy as np
import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch
from thinc.api import NumpyOps

from kge_pyg.errors import InputError

_BATCH_SIZE = 32
_STANDARD_COMPONENTS = ["tok2vec", "tagger", "parser", "attribute_ruler", "lemmatizer", "ner"]


class PipelineRunner:
    def __init__(self, nlp: Language) -> None:
        self.nlp = nlp
        factories = [nlp.get_pipe_meta(name).factory for name in nlp.pipe_names]
        self._is_standard = factories == _STANDARD_COMPONENTS
        self._lemma_and_pos: dict[tuple[int, ...], list[int]] = {}
        # NumPy's BLAS is about twice as fast as the BLIS that thinc ships.
        ops = NumpyOps(use_blis=False)
        for _, component in nlp.pipeline:
            model = getattr(component, "model", None)
            for layer in model.walk() if hasattr(model, "walk") else ():  # type: ignore[union-attr]
                layer.ops = ops if layer.ops.name == "numpy" else layer.ops

        self._components: list[Any] = [component for _, component in nlp.pipeline]
        if self._is_standard and (lookups := self._components[4].lookups).has_table("lemma_index"):
            # The lemmatizer searches these word lists for every candidate form.
            index = lookups.get_table("lemma_index")
            for key, words in list(index.items()):
                index[key] = frozenset(words)

    def __call__(self, texts: list[str]) -> list[Doc]:
        """Parse `texts` in batches of similar length, and return the `Doc`s in input order."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        batches = minibatch((texts[index] for index in order), _BATCH_SIZE)
        docs = dict(zip(order, (doc for batch in batches for doc in self._parse_batch(batch)), strict=True))
        return [docs[index] for index in range(len(texts))]

    def _parse_batch(self, texts: list[str]) -> list[Doc]:
        if not self._is_standard:
            return list(self.nlp.pipe(texts, batch_size=_BATCH_SIZE))
        tok2vec, tagger, parser, ruler, lemmatizer, recognizer = self._components
        docs = list(tagger.pipe(tok2vec.pipe(map(self.nlp.make_doc, texts))))
        try:
            _decode_greedily(parser, docs)
            _decode_greedily(recognizer, docs)
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"The transition system of spaCy {spacy.__version__} failed ({error!r}). relext calls its "
                "private interface; install a spaCy version that kge-pyg's requirements allow."
            ) from error
        self._apply_rules(ruler, lemmatizer, docs)
        return docs

    def _apply_rules(self, ruler: Any, lemmatizer: Any, docs: list[Doc]) -> None:
        """Set lemmas and parts of speech from word and tag, which conflates the verb and auxiliary "has"."""
        cache, vocab = self._lemma_and_pos, self.nlp.vocab
        tagged_docs = [list(map(tuple, doc.to_array(["ORTH", "TAG"]).tolist())) for doc in docs]
        new_keys = list({key for keys in tagged_docs for key in keys} - cache.keys())
        # A full stop after each word prevents two-token rules from matching unrelated neighbors.
        words, tags = ([text for key in new_keys for text in (vocab.strings[key[i]], ".")] for i in (0, 1))
        word_list = lemmatizer(ruler(Doc(vocab, words=words, tags=tags)))
        cache.update(zip(new_keys, word_list.to_array(["LEMMA", "POS"])[::2].tolist(), strict=True))
        for doc, keys in zip(docs, tagged_docs, strict=True):
            columns: Any = np.array([cache[key] for key in keys], np.uint64)
            doc.from_array(["LEMMA", "POS"], columns)


def _decode_greedily(component: Any, docs: list[Doc]) -> None:
    """Step a transition system. spaCy's own loop reacquires the GIL for every candidate transition."""
    step_model, states = component.model.predict(docs), component.moves.init_batch(docs)
    unfinished = [state for state in states if not state.is_final()]
    while unfinished:
        unfinished = component.transition_states(unfinished, step_model.predict(unfinished))
    step_model.clear_memory()
    component.set_annotations(docs, states)
