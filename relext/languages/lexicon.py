"""Look up word forms in the dictionaries of simplemma, and rank languages with py3langid."""

from collections import defaultdict
from functools import cache, lru_cache
from typing import Any

# The two libraries' codes for the languages of spaCy's pipelines, where they differ from spaCy's.
_DICTIONARY_CODES = {"hr": "hbs", "sr": "hbs"}
_SPACY_CODES = {"no": "nb", "nn": "nb", "wuu": "zh", "yue": "zh", "bs": "hr"}
# Latin is the language of species and anatomy in any text, and "zxx" is the class of identifiers and code.
_EXCLUDED_LANGUAGES = ("la", "zxx")


def has_lexicon(language: str) -> bool:
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return _DICTIONARY_CODES.get(language, language) in SUPPORTED_LANGUAGES


@lru_cache(maxsize=200_000)
def is_known_word(word: str, language: str) -> bool:
    """Whether the lexicon of `language` has the form `word`, spelled exactly so.

    >>> is_known_word("kaufte", "de"), is_known_word("kaufte", "en")
    (True, False)
    """
    if not has_lexicon(language):
        return False
    return word in _get_dictionary_factory().get_dictionary(_DICTIONARY_CODES.get(language, language))


def rank_languages(text: str) -> list[tuple[str, float]]:
    """Return every language with its probability for `text`, in descending order."""
    probabilities: dict[str, float] = defaultdict(float)
    for code, probability in _load_identifier().rank(text):
        probabilities[_SPACY_CODES.get(code, code)] += probability
    return sorted(probabilities.items(), key=lambda item: -item[1])


@cache
def _get_dictionary_factory() -> Any:
    from simplemma.strategies.dictionaries import StreamDictionaryFactory

    # A streamed dictionary takes a few megabytes, so none has to be evicted.
    return StreamDictionaryFactory(cache_max_size=64)


@cache
def _load_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages([code for code in identifier.labels if code not in _EXCLUDED_LANGUAGES])
    return identifier
