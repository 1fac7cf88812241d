"""Keep text in another language from a pipeline, whose parses of it would give false facts.

Only lower-case words count, since names say nothing about the language around them. Technical terms are
in no lexicon, so a paragraph is foreign only if the lexicon of another language has its unknown words.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from kge_pyg.errors import InputError, format_option
from relext.languages.lexicon import has_lexicon, is_known_word, rank_languages
from relext.mentions.word_lists import make_word_set
from relext.parsing.document import Document

logger = logging.getLogger("relext")

_PIPELINE_LANGUAGES = {
    **{"ca": "Catalan", "da": "Danish", "de": "German", "el": "Greek", "en": "English", "es": "Spanish"},
    **{"fi": "Finnish", "fr": "French", "hr": "Croatian", "it": "Italian", "ja": "Japanese", "ko": "Korean"},
    **{"lt": "Lithuanian", "mk": "Macedonian", "nb": "Norwegian", "nl": "Dutch", "pl": "Polish"},
    **{"pt": "Portuguese", "ro": "Romanian", "ru": "Russian", "sl": "Slovenian", "sv": "Swedish"},
    **{"uk": "Ukrainian", "zh": "Chinese"},
}
_COMMON_LANGUAGES = ("de", "en", "es", "fr", "it", "pt", "ru")  # preferred where few words decide
_PARAGRAPH_BREAK = re.compile(r"(\n\s*\n)")
_PUNCTUATION = ".,;:!?¿¡()[]\"'“”„«»‘’"
_WORD = re.compile(r"[^\W\d_](?:[^\W\d_]|[\u0300-\u0dff])+")  # the range has the combining marks
_UNSPACED_TEXT = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{1,3}")
_NAME_PARTICLES = make_word_set("al da de del della den der di dos du el et la le ten ter van von")
# The English lexicon has these too, as rare words or abbreviations.
_FOREIGN_FUNCTION_WORDS = make_word_set(
    "aus con das des die dem ein em es est hat het il im ist las les los mit par se son sur um un una war"
)
_SAMPLE_LENGTH = 1000  # characters at the start of each paragraph
_MIN_UNKNOWN_SHARE = 0.3
_CANDIDATE_COUNT = 3
# A foreign title in a sentence has several foreign words for one native verb.
_FOREIGN_WORDS_PER_NATIVE_WORD = 5
_MIN_PROBABILITY_WITHOUT_LEXICON = 0.9
_MIN_WORD_COUNT = 4  # for a part of a document, and for a language without a lexicon
_MIN_SINGLE_WORD_LENGTH = 5
_MAX_LISTED_DOCUMENTS = 5


class ForeignText(NamedTuple):
    language: str
    word_count: int


def remove_foreign_text(documents: Iterable[Document], get_language: Callable[[], str]) -> Iterator[Document]:
    """Skip foreign documents, blank out foreign paragraphs, and report both at the end.

    `get_language` returns the pipeline's language. It is not called for documents that have a parse.
    """
    get_language = cache(get_language)
    languages = Counter[str]()
    reported_ids: list[str] = []
    kept_count = 0
    for document in documents:
        # In a corpus that is mostly in one foreign language, less evidence of it suffices.
        expected = next((code for code, count in languages.items() if count > kept_count + 1), None)
        text, language = document.text, None
        if document.parse is None:
            text, language = _filter_text(document.text, get_language(), expected)
        if language:
            languages[language] += 1
            if len(reported_ids) < _MAX_LISTED_DOCUMENTS:
                reported_ids.append(f"part of {document.id}" if text else document.id)
        if text or not language:
            kept_count += 1
            # The user's entity spans must keep their text.
            yield document if document.metadata.entity_spans else document._replace(text=text)
    if languages:
        message = _format_report(languages, reported_ids, get_language())
        if not kept_count:
            raise InputError(message)
        logger.warning("Skipped: %s", message)


def detect_foreign_text(words: list[str], language: str, expected: str | None = None) -> ForeignText | None:
    """Return the language of the distinct `words` with its supporting word count, if not `language`.

    >>> detect_foreign_text(["wurde", "in", "geboren"], "en")
    ForeignText(language='de', word_count=2)
    """
    excluded = _FOREIGN_FUNCTION_WORDS if language == "en" else ()
    unknown_words = [word for word in words if word in excluded or not is_known_word(word, language)]
    if not unknown_words or len(unknown_words) < _MIN_UNKNOWN_SHARE * len(words):
        return None
    native_words = set(words).difference(unknown_words)

    def count_exclusive_words(candidate: str) -> tuple[int, int]:
        """Count the words that only the lexicon of `candidate` has, and those that only `language`'s has."""
        foreign_count = sum(is_known_word(word, candidate) for word in unknown_words)
        return foreign_count, sum(not is_known_word(word, candidate) for word in native_words)

    if expected and (counts := count_exclusive_words(expected))[0] >= max(counts[1], 1):
        return ForeignText(expected, counts[0])
    ranking = rank_languages(" ".join(words))
    best_language, probability = ranking[0]
    if best_language == language or language not in dict(ranking):
        return None
    detections = []
    for candidate in [code for code, _ in ranking if code != language and has_lexicon(code)][
        :_CANDIDATE_COUNT
    ]:
        foreign_count, native_count = count_exclusive_words(candidate)
        is_likely = candidate == best_language or candidate in _COMMON_LANGUAGES
        is_supported = foreign_count > 1 or (is_likely and len(unknown_words[0]) >= _MIN_SINGLE_WORD_LENGTH)
        is_majority = 2 * foreign_count >= len(unknown_words)
        if is_supported and is_majority and foreign_count > _FOREIGN_WORDS_PER_NATIVE_WORD * native_count:
            detections.append(ForeignText(candidate, foreign_count))
    if detections:
        return max(detections, key=lambda item: (item.word_count, item.language in _COMMON_LANGUAGES))
    is_certain = probability >= _MIN_PROBABILITY_WITHOUT_LEXICON and len(unknown_words) >= _MIN_WORD_COUNT
    if is_certain and len(unknown_words) > 2 * len(native_words):
        return ForeignText(best_language, len(unknown_words))
    return None


def list_common_words(text: str) -> list[str]:
    """Return the distinct words at the start of `text` that are neither names, their particles nor symbols.

    >>> list_common_words("Ludwig van Beethoven (b. 1770) wrote p53-free music.")
    ['wrote', 'free', 'music']
    """
    sample = text[:_SAMPLE_LENGTH]
    sample = sample.lower() if sample.isupper() else sample
    chunks = _UNSPACED_TEXT.findall(sample)
    words = (word.strip(_PUNCTUATION) for word in sample.replace("-", " ").split())
    common_words = [word for word in words if word == word.lower() and _WORD.fullmatch(word)]
    if 6 * len(chunks) > len(sample):  # mostly a script without spaces
        common_words = chunks
    return [word for word in dict.fromkeys(common_words) if word not in _NAME_PARTICLES]


def _filter_text(text: str, language: str, expected: str | None) -> tuple[str, str | None]:
    """Return `text` with spaces for its foreign paragraphs, or "" if no other is left; and their language."""
    parts = _PARAGRAPH_BREAK.split(text)
    word_counts = Counter[str]()
    has_native_text = False
    for index, part in enumerate(parts):
        if not (words := list_common_words(part)):
            continue
        if detection := detect_foreign_text(words, language, expected):
            word_counts[detection.language] += detection.word_count
            parts[index] = " " * len(part)
        else:
            has_native_text = True
    if not word_counts or (has_native_text and word_counts.total() < _MIN_WORD_COUNT):
        return text, None
    return "".join(parts) if has_native_text else "", word_counts.most_common(1)[0][0]


def _format_report(languages: Counter[str], document_ids: list[str], pipeline_language: str) -> str:
    def format_language(code: str) -> str:
        return _PIPELINE_LANGUAGES.get(code, f"the language {code!r}")

    main_language = languages.most_common(1)[0][0]
    omitted_count = languages.total() - len(document_ids)
    pipeline = f"{main_language}_core_{'web' if main_language in ('en', 'zh') else 'news'}_sm"
    advice = (
        f"Train a model for it with {format_option('spacy_model', pipeline)}."
        if main_language in _PIPELINE_LANGUAGES
        else f"Translate it, or give a pipeline for that language as {format_option('spacy_model')}."
    )
    documents = ", ".join(document_ids) + (f" and {omitted_count:,} more" if omitted_count else "")
    return (
        f"The text of {languages.total():,} document{'s' * (languages.total() > 1)} ({documents}) is "
        f"{'mostly ' * (len(languages) > 1)}in {format_language(main_language)}, but the spaCy pipeline "
        f"reads {format_language(pipeline_language)}. {advice}"
    )
