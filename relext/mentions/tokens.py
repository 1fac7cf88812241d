"""Repair the token and sentence boundaries that join a name with punctuation, or cut it in two."""

import re
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from relext.mentions.gazetteer import Gazetteer
from relext.mentions.word_lists import FUNCTION_WORDS, make_word_set
from relext.parsing.document import Parse

_JOINED_TOKEN = re.compile(
    r"([^.]+[A-Z])(\.)|([^()]+)(\))(-)(?P<participle>[a-z]+)|([^\[\]]*[^\[\].,])([.,]?)(\[[\d,–-]+)"
)
_LETTER_WITH_FULL_STOP = re.compile(r"[A-Z]\.")
_DESIGNATED_NOUNS = make_word_set(
    """appendix class cyclosporine cytochrome division factor grade group haemophilia hemophilia hepatitis
    immunoglobulin influenza kinase penicillin phase protein serie series stage streptococcus type vitamin
    war"""
)
_MAX_NAME_LENGTH = 6


def repair_tokens(parse: Parse, gazetteer: Gazetteer) -> Parse:
    """Return `parse`, or a copy with tokens such as "B." and "malaria[4" split, and cut names rejoined."""
    splits: dict[int, tuple[list[str], int]] = {}
    for token, word in enumerate(parse.words):
        if word.isalnum() or len(word) == 1:
            continue
        if _LETTER_WITH_FULL_STOP.fullmatch(word):
            if _is_sentence_final_letter(parse, token, gazetteer):
                splits[token] = list(word), 0
        elif match := _JOINED_TOKEN.fullmatch(word):
            pieces = [piece for piece in match.groups() if piece]
            splits[token] = pieces, len(pieces) - 1 if match["participle"] else 0
    parse = split_tokens(parse, splits) if splits else parse
    sentence_starts = [start for start in parse.sentence_starts if not _is_inside_name(parse, start)]
    return (
        parse if sentence_starts == parse.sentence_starts else replace(parse, sentence_starts=sentence_starts)
    )


def _is_inside_name(parse: Parse, token: int) -> bool:
    """Whether only a space separates the proper noun `token` from a preceding capitalized word."""
    if token == 0 or parse.pos[token] != "PROPN" or parse.language != "en":
        return False
    previous = parse.words[token - 1]
    is_adjacent = parse.text[parse.ends[token - 1] : parse.starts[token]] == " "
    return is_adjacent and previous.isalpha() and previous.istitle()


def _is_sentence_final_letter(parse: Parse, token: int, gazetteer: Gazetteer) -> bool:
    """Whether the full stop ends a sentence, as in "hepatitis C. Zinc is", and is not that of an initial."""
    if token + 1 == len(parse):
        return True
    next_word = parse.words[token + 1]
    if token == 0 or next_word.islower() or next_word in (",", ";", ":", "(", "&"):
        return False
    if next_word.lower() in FUNCTION_WORDS or parse.tags[token + 1] in ("IN", "RB") or next_word in '"”)':
        return True
    is_paragraph_end = parse.text.count("\n", parse.ends[token], parse.starts[token + 1]) > 1
    if is_paragraph_end or parse.lowercase_words[token - 1] in _DESIGNATED_NOUNS:
        return True
    starts = range(max(token - _MAX_NAME_LENGTH, 0), token)

    def is_known(end: int) -> bool:
        return any(gazetteer.find_spellings(parse.get_surface(start, end)) for start in starts)

    is_initial = parse.entity_labels[token - 1 : token + 2] == ["PERSON"] * 3
    return not is_initial and is_known(token + 1) and not is_known(token + 2)


def split_tokens(parse: Parse, splits: dict[int, tuple[list[str], int]]) -> Parse:
    """`splits` maps a token to its pieces, and to the index of the piece that keeps its annotations."""
    piece_counts = [len(splits[token][0]) if token in splits else 1 for token in range(len(parse))]
    first_indices = [0, *accumulate(piece_counts)]
    main_indices = [first_indices[t] + (splits[t][1] if t in splits else 0) for t in range(len(parse))]
    sentence_starts = {first_indices[token] for token in parse.sentence_starts}
    rows: list[tuple[Any, ...]] = []
    columns = (parse.starts, parse.ends, parse.lemmas, parse.pos, parse.tags, parse.deps, parse.heads)
    for token, (start, end, lemma, pos, tag, dep, head) in enumerate(zip(*columns, strict=True)):
        if token not in splits:
            rows.append((start, end, lemma, pos, tag, dep, main_indices[head]))
            continue
        pieces, main = splits[token]
        offsets = pairwise(accumulate(map(len, pieces), initial=start))
        for index, (piece, span) in enumerate(zip(pieces, offsets, strict=True)):
            if index == main:
                is_noun = not main and pos in ("PUNCT", "X", "NUM", "SYM")
                tags = ("PROPN", "NNP") if is_noun else (pos, tag)
                rows.append((*span, piece.lower(), *tags, dep, main_indices[head]))
            else:
                labels = ("PROPN", "NNP", "npadvmod") if piece[0].isalnum() else ("PUNCT", piece, "punct")
                rows.append((*span, piece.lower(), *labels, main_indices[token]))
        if pieces[-1] == "." and token + 1 < len(parse) and parse.words[token + 1][0].isupper():
            sentence_starts.add(len(rows))

    starts, ends, lemmas, parts_of_speech, tags_, deps, heads = map(list, zip(*rows, strict=True))
    repaired = replace(
        parse,
        starts=starts,
        ends=ends,
        lemmas=lemmas,
        pos=parts_of_speech,
        tags=tags_,
        deps=deps,
        heads=heads,
    )
    repaired.sentence_starts = sorted(sentence_starts)
    sentence_indices = repaired.sentence_indices
    for token, head in enumerate(heads):
        if sentence_indices[token] != sentence_indices[head]:
            heads[token], deps[token] = token, "root"
    spans = ((first_indices[start], main_indices[end - 1] + 1, label) for start, end, label in parse.entities)
    repaired.entities = [span for span in spans if sentence_indices[span[0]] == sentence_indices[span[1] - 1]]
    return repaired
