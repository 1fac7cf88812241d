"""Extend a name to the technical term that contains it: "Kawasaki disease", "IL-6 receptor"."""

import re
from collections.abc import Container

from relext.mentions.mention import Span
from relext.mentions.word_lists import (
    APOSTROPHES,
    FUNCTION_WORDS,
    GREEK_LETTERS,
    HYPHENS,
    POSSESSIVES,
    make_word_set,
)
from relext.parsing.document import Parse

# With any modifier, these nouns denote an entity that is neither the modifier nor the noun.
_GENERIC_NOUNS = make_word_set(
    """acid deficiency dehydrogenase disease disorder factor hormone ligand oxidase receptor
    reductase substrate syndrome synthase transporter virus"""
)
_CONDITION = re.compile(
    r"[a-z]+(?:oma|itis|osis|pathy|emia|plasia|trophy|algia|plegia)|angina|arrest|attack|bleeding|cancer"
    r"|damage|dysfunction|o?edema|embolism|failure|fever|ha?emorrhage|hypertension|impairment|infarct(?:ion)?"
    r"|infection|injury|insufficiency|necrosis|pain|palsy|spasm|stone|toxicity|tumou?r|ulcer"
)
_DIAGNOSIS = re.compile(r"[a-z]+(?:oma|itis|osis|pathy|emia)|angina|diabetes|fever|palsy|pneumonia")
_CLASSIFYING_ADJECTIVE = re.compile(
    r"(?!chronic|(?:sub)?clinical|a?symptomatic|idiopathic|experimental|a?typical|[a-z]+lateral|focal|spontaneous)"
    r"[a-z]+(?:ic|al|oid|ar|ous)|hay|scarlet|ulcerative|yellow"
)
_LATIN_EPITHETS = make_word_set("erythematosus gravis insipidus nervosa vulgaris")
_BODY_PARTS = make_word_set(
    """abdominal adrenal aortic arterial artery atrial back basal biliary bladder blood bone bowel brain
    breast bronchial cardiac cardiovascular cell cerebellar cerebral cervical chest colon colorectal coronary
    duodenal endometrial esophageal eye facial gastric gastrointestinal heart hepatic hepatocellular
    interstitial intestinal intracerebral intracranial joint kidney liver lung marrow muscle muscular
    myocardial nerve ocular optic oral ovarian pancreatic peptic peripheral portal prostate pulmonary rectal
    renal respiratory retinal skin spinal squamous stomach testicular throat thyroid tract tubular urinary
    uterine vascular vein venous ventricular"""
)
# Adjectives that describe an instance of a term, and so are not part of it.
QUALIFIERS = make_word_set(
    """active acute additional advanced bilateral certain common different early extensive fatal few first
    further good high human important key late low main major many marked mild minor moderate multiple new
    novel only own persistent possible potential previous rare recurrent reversible same second serious
    several severe significant similar specific subsequent transient unknown various"""
)
_IONS = make_word_set(
    "aluminium aluminum ammonium calcium copper iron lithium magnesium potassium sodium zinc"
)
_GREEK = {*GREEK_LETTERS, *GREEK_LETTERS.values()}
_PREFIXES = _GREEK | make_word_set("anti non pseudo al el")
_DESIGNATOR = re.compile(r"[A-Z]\d{0,2}|[IVX]{2,4}")
_NUMBERED_NOUNS = _GENERIC_NOUNS | make_word_set("caspase chromosome interleukin kinase protein type")
_ABBREVIATED_GENUS = re.compile(r"[A-Z]\.")
_MAX_EXTENSION_COUNT = 6


class TermExtender:
    """`token_types` has each token's NER label, and `known_tokens` the tokens of the known names."""

    def __init__(self, parse: Parse, token_types: list[str], known_tokens: Container[int]) -> None:
        self._parse, self._types, self._known_tokens = parse, token_types, known_tokens

    def extend_span(self, start: int, end: int, is_known: bool) -> Span:
        parse, original = self._parse, (start, end)
        sentence = parse.sentences[parse.sentence_indices[start]]
        for _ in range(_MAX_EXTENSION_COUNT):
            is_complete = is_known and (start, end) == original and end - start > 1
            left_count = (
                self._count_left_tokens(start, end, sentence, is_complete) if start > sentence.start else 0
            )
            right_count = self._count_right_tokens(start, end, sentence) if end < sentence.stop else 0
            if not (left_count or right_count):
                break
            start, end = start - left_count, end + right_count
        return start, end

    def _is_hyphen(self, token: int, sentence: range) -> bool:
        """Whether `token` is a hyphen between two words, with no space on either side."""
        parse = self._parse
        return (
            parse.words[token] in HYPHENS
            and sentence.start < token < sentence.stop - 1
            and parse.ends[token - 1] + 1 == parse.starts[token + 1]
        )

    def _count_right_tokens(self, start: int, end: int, sentence: range) -> int:
        parse = self._parse
        word, last_word = parse.words[end], parse.lowercase_words[end - 1]
        if self._is_hyphen(end, sentence):
            return self._count_suffix_tokens(end, sentence)
        if word in POSSESSIVES or word in APOSTROPHES:
            is_eponym = end + 1 < sentence.stop and parse.words[end - 1].istitle() and end - start == 1
            return 2 * (is_eponym and self._is_eponymous_noun(end + 1, end - 1))
        if not word.isalnum() or word in FUNCTION_WORDS:
            return 0
        if parse.lemmas[end] in _GENERIC_NOUNS:
            is_verb = parse.pos[end] == "VERB" and word.endswith(("s", "ed"))
            return not is_verb and last_word not in QUALIFIERS and self._types[end - 1] != "NORP"
        if word in _GREEK or word.isdigit() or _DESIGNATOR.fullmatch(word):
            return self._is_designator(start, end, sentence)
        if last_word in _BODY_PARTS:
            return word in _BODY_PARTS or bool(_CONDITION.fullmatch(parse.lemmas[end]))
        if last_word in _IONS:
            return word.endswith(("ate", "ide")) and parse.pos[end] != "VERB"
        if _ABBREVIATED_GENUS.fullmatch(parse.words[end - 1]) and end - start == 1:  # "E. coli"
            return word.islower() and not word.endswith("ed")
        if word in _LATIN_EPITHETS:
            return 1
        is_eponym = parse.words[end - 1].istitle() and self._is_eponymous_noun(end, end - 1)
        return is_eponym and " " not in parse.get_surface(start, end)

    def _count_suffix_tokens(self, hyphen: int, sentence: range) -> int:
        suffix = self._parse.words[hyphen + 1]
        if suffix == "like":  # "insulin-like growth factor"
            lemmas = self._parse.lemmas[hyphen : min(hyphen + 4, sentence.stop)]
            return next((index + 1 for index, lemma in enumerate(lemmas) if lemma in _GENERIC_NOUNS), 0)
        is_number = suffix[0].isdigit() and len(suffix) < 4 and suffix.isalnum()
        return 2 * bool(is_number or suffix.lower() in _GREEK or _DESIGNATOR.fullmatch(suffix))

    def _is_designator(self, start: int, token: int, sentence: range) -> bool:
        """Whether the letter or number `token` selects a variant: "hepatitis E", "interferon beta"."""
        parse, word, last_word = self._parse, self._parse.words[token], self._parse.words[token - 1]
        next_tag = parse.tags[token + 1] if token + 1 < sentence.stop else ""
        if word in _GREEK:  # not "Acme beta testers"
            return word not in ("beta", "delta") or not next_tag.startswith("NN")
        if word.isdigit() or word == "IV":  # not the dose or the route in "morphine 10 mg" and "morphine IV"
            return (
                last_word.lower() in _NUMBERED_NOUNS and len(word) < 3 and next_tag not in ("NN", "SYM", "CD")
            )
        is_pronoun = word == "I" and parse.deps[token] == "nsubj" and parse.deps[token - 1] != "compound"
        is_prefix = bool(next_tag) and self._is_hyphen(token + 1, sentence) and parse.tags[token + 2] != "VBN"
        is_common_noun = last_word.islower() or (last_word.istitle() and start == sentence.start)
        return is_common_noun and not (is_pronoun or is_prefix)

    def _is_eponymous_noun(self, noun: int, eponym: int) -> bool:
        lemma = self._parse.lemmas[noun]
        if lemma in ("disease", "syndrome", "disorder", "phenomenon"):
            return True
        is_proper_noun = self._parse.pos[eponym] == "PROPN" or not self._parse.is_sentence_start(eponym)
        return bool(_DIAGNOSIS.fullmatch(lemma)) and is_proper_noun and eponym not in self._known_tokens

    def _count_left_tokens(self, start: int, end: int, sentence: range, is_complete: bool) -> int:
        """`is_complete` is set for a known name of several words, which adjectives do not extend."""
        parse, previous = self._parse, start - 1
        word = parse.lowercase_words[previous]
        if self._is_hyphen(previous, sentence):
            prefix = parse.lowercase_words[previous - 1]
            is_locant = prefix.isdigit() and len(prefix) < 3 and not parse.words[start].istitle()
            # "c-KIT", but not the "D" of "N-methyl-D-aspartate" alone
            is_locant |= len(prefix) == 1 and prefix.isalpha() and parse.words[previous - 2] not in HYPHENS
            is_stance = prefix == "anti" and parse.words[start].istitle()  # "anti-Castro"
            return 2 * ((prefix in _PREFIXES and not is_stance and self._types[start] != "NORP") or is_locant)
        if word in FUNCTION_WORDS or not word.isalnum() or parse.words[start][0].isupper():
            return 0
        noun = parse.lemmas[end - 1]
        if previous > sentence.start and parse.lowercase_words[previous - 1] == "type" and len(word) < 4:
            return 2 * bool(word.isdigit() or _DESIGNATOR.fullmatch(parse.words[previous]))
        if word in _BODY_PARTS:
            return noun in _GENERIC_NOUNS or bool(_CONDITION.fullmatch(noun))
        if is_complete or word in QUALIFIERS or previous in self._known_tokens:
            return 0
        if noun not in _GENERIC_NOUNS:  # "rheumatoid arthritis", but not "chronic arthritis"
            return bool(_DIAGNOSIS.fullmatch(noun) and _CLASSIFYING_ADJECTIVE.fullmatch(word))
        is_compound = end - start == 1 and parse.tags[previous] == "NN" and word != "cause"
        is_participle = word.endswith(("ed", "ing")) or parse.words[previous - 1] in HYPHENS
        return (parse.tags[previous] == "JJ" or is_compound) and not is_participle
