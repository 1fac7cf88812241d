"""Find the predicates that a sentence in another language negates, hedges or makes conditional."""

from collections.abc import Container
from itertools import islice, takewhile
from typing import NamedTuple

from relext.languages.normalization import IRREALIS_TAG
from relext.parsing.document import Parse


class CueWords(NamedTuple):
    """Words separated by spaces. Each matches a token's lemma or its lower-case form.

    `negations` and `hedges` (conditionals and adverbs) take scope over their predicate, as do `modals` if
    they are its auxiliary. `modals` and `non_factives` take scope over their complement clauses. After a
    negation, one of `exceptions` cancels it, as in "not only".
    """

    negations: str
    exceptions: str = ""
    hedges: str = ""
    modals: str = ""
    non_factives: str = ""


_CUE_WORDS = {
    "de": CueWords(
        "nicht nie niemals kein keine keinen keiner keineswegs keinesfalls weder niemand nirgends",
        "nur allein zuletzt",
        "wenn falls ob sofern vielleicht möglicherweise angeblich vermutlich wahrscheinlich eventuell "
        "beinahe mutmaßlich womöglich fälschlicherweise",
        "wollen will sollen soll können kann müssen muss mögen möchte dürfen dürfte",
        "planen beabsichtigen versuchen hoffen erwägen bestreiten dementieren leugnen bezweifeln behaupten "
        "glauben vermuten fragen drohen versprechen ablehnen weigern scheitern vorschlagen erwarten gerücht "
        "plan absicht versuch angebot behauptung falsch unklar möglich",
    ),
    "es": CueWords(
        "no nunca jamás ni ningún ninguno ninguna nadie tampoco",
        "solo sólo solamente obstante",
        "si quizá quizás supuestamente presuntamente posiblemente probablemente acaso",
        "poder deber querer ir",
        "planear intentar pretender esperar negar desmentir dudar creer suponer preguntar amenazar prometer "
        "rechazar proponer prever estudiar considerar rumor plan intención oferta falso posible",
    ),
    "fr": CueWords(
        "ne n' n’ pas jamais ni aucun aucune non",
        "seulement",
        "si peut-être prétendument probablement éventuellement",
        "pouvoir devoir vouloir aller",
        "prévoir envisager essayer tenter espérer nier démentir douter croire prétendre demander menacer "
        "promettre refuser proposer souhaiter compter rumeur projet intention offre faux possible",
    ),
    "it": CueWords(
        "non mai né nessun nessuno nessuna",
        "solo soltanto",
        "se forse probabilmente presumibilmente",
        "potere dovere volere",
        "intendere tentare cercare sperare negare smentire dubitare credere chiedere minacciare promettere "
        "rifiutare proporre prevedere intenzione offerta falso possibile",
    ),
    "pt": CueWords(
        "não nunca jamais nem nenhum nenhuma ninguém",
        "só apenas somente",
        "talvez supostamente possivelmente provavelmente",
        "poder dever querer ir",
        "planejar planear tentar pretender esperar negar desmentir duvidar acreditar perguntar ameaçar "
        "prometer recusar propor rumor plano intenção oferta falso possível",
    ),
    "nl": CueWords(
        "niet nooit geen noch niemand",
        "alleen enkel",
        "indien mits misschien wellicht mogelijk waarschijnlijk",
        "willen zullen kunnen moeten mogen gaan",
        "proberen hopen overwegen ontkennen betwijfelen geloven beweren vragen dreigen beloven weigeren "
        "verwachten gerucht plan bod",
    ),
    "ca": CueWords("no mai ni tampoc", "només"),
    "da": CueWords("ikke aldrig ingen hverken", "kun"),
    "el": CueWords("δεν δε μην ποτέ ούτε όχι", "μόνο"),
    "fi": CueWords("ei eivät eikä"),
    "hr": CueWords("ne nije nisu nikada nikad niti", "samo"),
    "ja": CueWords("ない ぬ ず"),
    "ko": CueWords("안 못 않다 않았다 않는다 아니다 못했다"),
    "lt": CueWords("ne nėra nebuvo niekada nei", "tik"),
    "mk": CueWords("не никогаш ниту", "само"),
    "nb": CueWords("ikke aldri ingen verken", "bare"),
    "pl": CueWords("nie nigdy ani żaden", "tylko"),
    "ro": CueWords("nu n- niciodată nici", "numai doar"),
    "ru": CueWords("не нет никогда ни", "только"),
    "sl": CueWords("ne ni niso nikoli niti", "samo le"),
    "sv": CueWords("inte ej aldrig ingen varken", "bara"),
    "uk": CueWords("не немає ніколи ні", "лише тільки"),
    "zh": CueWords("不 没 没有 未 并未 从未 不是"),
}
_CUE_SETS = {language: [set(words.split()) for words in cues] for language, cues in _CUE_WORDS.items()}
_NO_CUES: list[set[str]] = [set() for _ in CueWords._fields]
_CLAUSES = ("xcomp", "ccomp", "csubj", "acl", "advcl")
_MAX_CLAUSE_LENGTH = 30


def find_cue_targets(parse: Parse, sentence: range, mention_roots: dict[int, int]) -> set[int]:
    """Return the tokens that a cue applies to directly. Tokens of mentions are never cues."""
    negations, exceptions, hedges, modals, non_factives = _CUE_SETS.get(parse.language, _NO_CUES)
    targets = set()
    for token in sentence:
        if token in mention_roots:
            continue
        forms = {parse.lowercase_words[token], parse.lemmas[token]}
        if forms & negations and exceptions.isdisjoint(_list_next_words(parse, token)):
            targets.update(_find_negated_tokens(parse, token, mention_roots))
        elif forms & hedges and parse.pos[token] == "SCONJ":
            # The parser often misattaches a conditional clause, so its extent is taken from the punctuation.
            clause = takewhile(lambda word: parse.words[word] not in ",;:", range(token, sentence.stop))
            targets.update([_find_predicate(parse, token), *islice(clause, _MAX_CLAUSE_LENGTH)])
        elif forms & hedges or parse.tags[token] == IRREALIS_TAG or _is_modal_auxiliary(parse, token, modals):
            targets.add(_find_predicate(parse, token))
        elif forms & modals or forms & non_factives:
            targets.update(child for child in parse.children[token] if parse.deps[child] in _CLAUSES)
    return targets


def _list_next_words(parse: Parse, token: int) -> list[str]:
    """Return the word after a negation. French puts its verb and "pas" between "ne" and "seulement"."""
    return parse.lowercase_words[token + 1 : token + (4 if parse.language == "fr" else 2)]


def _is_modal_auxiliary(parse: Parse, token: int, modals: Container[str]) -> bool:
    if parse.deps[token] != "aux":
        return False
    # "Werden" with an infinitive is the future tense.
    is_future = parse.lemmas[token] == "werden" and parse.tags[parse.heads[token]] == "VB"
    return is_future or parse.lemmas[token] in modals or parse.lowercase_words[token] in modals


def _find_predicate(parse: Parse, token: int) -> int:
    """Return the nearest verb or copular predicate from `token` upward, or else the root."""
    while parse.heads[token] != token:
        has_copula = any(parse.deps[child] == "cop" for child in parse.children[token])
        is_auxiliary = parse.deps[token].startswith(("aux", "cop"))
        if has_copula or (parse.pos[token] in ("VERB", "AUX") and not is_auxiliary):
            break
        token = parse.heads[token]
    return token


def _find_negated_tokens(parse: Parse, negation: int, mention_roots: dict[int, int]) -> list[int]:
    """Return the mention after `negation`, and the predicate unless as in "kaufte B, aber nicht C"."""
    start = negation + 1
    while start < len(parse) and start not in mention_roots and parse.pos[start] in ("ADP", "DET"):
        start += 1
    if start not in mention_roots:
        return [_find_predicate(parse, negation)]
    end = start
    while end in mention_roots:
        end += 1
    starts_clause = negation > 0 and (parse.words[negation - 1] == "," or parse.pos[negation - 1] == "CCONJ")
    is_contrast = starts_clause and (end == len(parse) or parse.pos[end] == "PUNCT")
    return [mention_roots[start]] if is_contrast else [mention_roots[start], _find_predicate(parse, negation)]
