"""Detect the scope of negation, modality and questions: the tokens that a sentence does not assert."""

from collections.abc import Iterator

from relext.languages.cues import find_cue_targets
from relext.mentions.word_lists import make_word_set
from relext.parsing.document import Parse
from relext.patterns.dependencies import is_passive

_NEGATIONS = make_word_set("not n't n’t never no neither nor nobody none cannot")
_MODALS = make_word_set("may might could would should can ca will wo 'll ’ll 'd ’d shall must")
_EPISTEMIC_ADVERBS = make_word_set(
    """allegedly almost apparently conceivably falsely hardly maybe perhaps possibly potentially presumably
    probably purportedly reportedly seemingly supposedly wrongly"""
)
_CONDITIONALS = make_word_set("if whether unless lest assuming")
# Their complements are not entailed: "plans to buy", "denied that", "an offer to buy".
_NON_FACTIVE_WORDS = make_word_set(
    """agree aim allege appear ask assume attempt believe bid claim consider contemplate decline deny disprove
    dispute doubt dream expect fail false fear going hope hypothesise hypothesize imagine impossible intend
    intention likely mull need offer plan pledge poised possibility possible postulate predict prepare presume
    pretend promise proposal propose refuse refute reject rumor rumored rumour rumoured schedule seek seem set
    speculate speculation suppose suspect talk think threaten try unable uncertain unclear unknown unlikely
    unproven untrue urge want wish wonder"""
)
_IRREALIS_ADJECTIVES = make_word_set(
    "abandoned aborted alleged attempted failed planned possible potential proposed rumored rumoured"
)
_DOUBT_ADJECTIVES = make_word_set("controversial debatable doubtful uncertain unclear unknown unproven")
_REPORTING_NOUNS = make_word_set(
    "allegation belief claim hypothesis idea myth report suggestion suspicion theory"
)
_NEGATION_EXCEPTIONS = ("only", "just", "until", ".")
# "Would later become" is a past event, not a hypothetical one.
_MODAL_EXCEPTIONS = ("later", "eventually", "go")
_INVERTED_VERBS = make_word_set("are can could did do does is should was would")
_QUESTION_WORDS = _INVERTED_VERBS | make_word_set("has have were how what when where who why will")
_CLAUSE_SEPARATORS = make_word_set(': ; " “ — but so')
_SENTENCE_ENDS = make_word_set('. ! ? " ”')
_MAX_CLAUSE_LENGTH = 30
_CUE_WORDS = _NEGATIONS | _MODALS | _EPISTEMIC_ADVERBS | _IRREALIS_ADJECTIVES | _CONDITIONALS
_CUE_WORDS |= make_word_set("had instead likely rather were without")
_COMPLEMENTS = ("xcomp", "ccomp", "pcomp", "csubj")
_CLAUSES = {*_COMPLEMENTS, "acl", "relcl", "advcl"}
_SCOPE_BOUNDARIES = ("relcl", "acl", "acl:relcl", "appos", "advcl", "parataxis", "poss", "nmod:poss")
_PREDICATES = ("VERB", "AUX")


def find_unasserted_tokens(parse: Parse, sentence: range, mention_roots: dict[int, int]) -> set[int]:
    """Return the predicates and arguments in the scope of a cue. Tokens of mentions are never cues."""
    is_english = parse.language == "en"
    scope = {
        _find_cue_target(parse, t, mention_roots)
        for t in sentence
        if is_english
        and parse.lowercase_words[t] in _CUE_WORDS
        and t not in mention_roots
        and _is_cue(parse, t, mention_roots)
    }
    if not is_english:
        scope = find_cue_targets(parse, sentence, mention_roots)
    scope.update(_find_question(parse, sentence, mention_roots))
    for token in sentence:
        if is_english and parse.deps[token] in _CLAUSES:
            is_outside_mentions = token not in mention_roots and parse.heads[token] not in mention_roots
            if is_outside_mentions and _is_non_factive_complement(parse, token):
                scope.add(token)
    scope.update(_find_doubted_subjects(parse, sentence))
    # "No firm bought B", "neither A nor C bought B" and "A no longer owns B" negate the verb.
    scope |= {
        parse.heads[token]
        for token in scope
        if parse.deps[token].startswith(("nsubj", "advmod")) and parse.heads[token] in sentence
    }
    pending = list(scope)
    while pending:
        token = pending.pop()
        for child in parse.children[token]:
            if child not in scope and _inherits_scope(parse, token, child):
                scope.add(child)
                pending.append(child)
    return scope


def _find_doubted_subjects(parse: Parse, sentence: range) -> Iterator[int]:
    """Yield "role" in "the role of A in B is unclear"."""
    for token in sentence:
        if parse.lowercase_words[token] in _DOUBT_ADJECTIVES and parse.deps[token] == "acomp":
            siblings = parse.children[parse.heads[token]]
            yield from (t for t in siblings if parse.deps[t] == "nsubj" and parse.pos[t] == "NOUN")


def _find_question(parse: Parse, sentence: range, mention_roots: dict[int, int]) -> range:
    """Return the tokens of the sentence's question, by punctuation, as its parse is often wrong."""
    words, end = parse.lowercase_words, sentence.stop
    # The parser may end the sentence before its question mark.
    while end < min(sentence.stop + _MAX_CLAUSE_LENGTH, len(parse)) and words[end - 1] not in _SENTENCE_ENDS:
        if "\n" in parse.text[parse.ends[end - 1] : parse.starts[end]]:
            break
        end += 1
    marks = [
        t
        for t in range(sentence.start, end)
        if words[t] == "?" and t not in mention_roots and words[t - 1] != "("
    ]
    if not marks:  # a title may omit the mark: "Does aspirin cause ulcers: a trial"
        is_inverted = words[sentence.start] in _INVERTED_VERBS and sentence.start not in mention_roots
        return sentence if is_inverted and parse.words[sentence.start].istitle() else range(0)
    # In "Acme bought Beta, but was it wise?", the question starts at its own first word.
    starts = (
        t
        for t in range(sentence.start + 1, min(marks[-1], sentence.stop))
        if words[t - 1] in _CLAUSE_SEPARATORS and words[t] in _QUESTION_WORDS
    )
    start = sentence.start if words[sentence.start] in _QUESTION_WORDS else next(starts, sentence.start)
    return range(start, min(marks[-1], sentence.stop))


def is_in_scope(parse: Parse, token: int, scope: set[int]) -> bool:
    """Whether `token` is a non-subject dependent of a token in `scope`."""
    while token not in scope:
        dep = parse.deps[token]
        if parse.heads[token] == token or parse.pos[token] in _PREDICATES or dep in _SCOPE_BOUNDARIES:
            return False
        if dep.startswith("nsubj") and "pass" not in dep:
            return False
        token = parse.heads[token]
    return True


def has_cue_word(parse: Parse, tokens: range) -> bool:
    """Whether `tokens` contain any cue: a lexical test for spans with an unreliable parse."""
    words = parse.lowercase_words
    for token in tokens:
        word, next_word = words[token], words[token + 1] if token + 1 < len(words) else ""
        if word in _NEGATIONS or word in _MODALS:
            if next_word not in (_NEGATION_EXCEPTIONS if word in _NEGATIONS else _MODAL_EXCEPTIONS):
                return True
        elif word in _EPISTEMIC_ADVERBS or word in _CONDITIONALS or _introduces_hypothesis(parse, token):
            return True
    return False


def _introduces_hypothesis(parse: Parse, token: int) -> bool:
    """Whether `token` is the first word of a phrase such as "failed to" or "the claim that"."""
    next_words, lemma = parse.lowercase_words[token + 1 : token + 2], parse.lemmas[token]
    is_non_factive = not _NON_FACTIVE_WORDS.isdisjoint((parse.lowercase_words[token], lemma))
    if next_words == ["that"]:
        return is_non_factive or lemma in _REPORTING_NOUNS
    return is_non_factive and next_words == ["to"]


def _find_cue_target(parse: Parse, cue: int, mention_roots: dict[int, int]) -> int:
    """Return the token that `cue` modifies. In "bought B, not C" that is C, whatever the parser says."""
    mention = _find_contrasted_mention(parse, cue, mention_roots)
    return parse.heads[cue] if mention is None else mention


def _find_contrasted_mention(parse: Parse, cue: int, mention_roots: dict[int, int]) -> int | None:
    """Return the root of C in "B, not C", "B but not in C" or "B rather than C"."""
    words = parse.lowercase_words
    if words[cue] not in ("rather", "instead") and (
        words[cue] != "not" or words[cue - 1] not in (",", "and", "but", "(")
    ):
        return None
    for token in range(cue + 1, min(cue + 5, len(parse))):
        if token in mention_roots:
            return mention_roots[token]
        if parse.pos[token] not in ("ADP", "DET", "SCONJ"):
            break
    return None


def _is_cue(parse: Parse, token: int, mention_roots: dict[int, int]) -> bool:
    word, dep = parse.lowercase_words[token], parse.deps[token]
    next_word = parse.lowercase_words[token + 1] if token + 1 < len(parse) else ""
    if word in _NEGATIONS:
        return next_word not in _NEGATION_EXCEPTIONS
    if word in _MODALS:
        return dep.startswith("aux") and next_word not in _MODAL_EXCEPTIONS
    if word in _EPISTEMIC_ADVERBS:
        return parse.pos[parse.heads[token]] in _PREDICATES or word != "almost"
    if word in _IRREALIS_ADJECTIVES:
        return dep == "amod" and parse.heads[token] not in mention_roots
    if word in ("had", "were") and dep.startswith("aux"):
        return parse.is_sentence_start(token)
    if word in ("rather", "instead"):
        return (
            next_word in ("than", "of") and _find_contrasted_mention(parse, token, mention_roots) is not None
        )
    if word == "likely":
        return dep == "advmod" and parse.heads[token] == token + 1
    return word in _CONDITIONALS or (word == "without" and dep == "mark")


def _is_non_factive_complement(parse: Parse, token: int) -> bool:
    head, dep = parse.heads[token], parse.deps[token]
    if dep == "pcomp":
        if (
            parse.lowercase_words[head] in ("without", "against")
            or parse.lowercase_words[head - 1] == "instead"
        ):
            return True
        head = parse.heads[head]
    elif dep in ("acl", "relcl", "advcl"):
        left_dependents = {parse.lowercase_words[child] for child in parse.children[token] if child < token}
        if left_dependents.isdisjoint(("to", "that")):
            return False
    if parse.pos[head] == "NOUN" and parse.lemmas[head] in _REPORTING_NOUNS:
        return True
    if parse.lemmas[head] in ("say", "suggest") and parse.tags[head] == "VBN" and is_passive(parse, head):
        return True
    governors = [head, *(child for child in parse.children[head] if parse.deps[child] in ("acomp", "attr"))]
    return any(
        not _NON_FACTIVE_WORDS.isdisjoint((parse.lemmas[word], parse.lowercase_words[word]))
        for word in governors
    )


def _inherits_scope(parse: Parse, token: int, child: int) -> bool:
    dep = parse.deps[child]
    if dep == "conj":
        # "Did not buy or sell" negates both, but "did not buy B but sold C" asserts the second.
        has_own_clause = any(parse.deps[word].startswith(("nsubj", "aux")) for word in parse.children[child])
        is_adversative = any(
            parse.lowercase_words[word] == "but" for word in (*parse.children[token], *parse.children[child])
        )
        return not (has_own_clause or is_adversative or parse.tags[child] == "VBD")
    if dep in ("attr", "acomp") and parse.lemmas[token] == "be":
        return True
    if dep in ("acl", "relcl") or dep.startswith("nsubj"):
        # "No evidence that A bought B"; "the purchase never happened".
        is_content_clause = any(parse.deps[word] == "mark" for word in parse.children[child])
        return is_content_clause or parse.lemmas[token] in ("happen", "occur")
    if dep == "pobj":
        # The preposition itself was negated: "born in A, not in B".
        return True
    # The parser attaches the clause before a semicolon to the one after it.
    return dep in _COMPLEMENTS and ";" not in parse.words[child : min(token, child + _MAX_CLAUSE_LENGTH)]
