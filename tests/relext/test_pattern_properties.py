"""Invariants of the patterns of arbitrary dependency trees."""

import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from relext.evidence import find_evidence
from relext.mentions.word_lists import make_word_set
from relext.patterns.notation import mirror_pattern, orient_pattern

NAMES = {"Al": "Quentin", "Bo": "Rosalind", "Cy": "Sebastian"}
OTHER_TOKENS = make_word_set(
    """he/PRP it/PRP not/RB may/MD in/IN by/IN buy/VBN plan/VBD be/VBZ firm/NN firms/NNS who/WP the/DT
    and/CC ,/, ?/. 1940/CD"""
)
LABELS = make_word_set(
    """acl advcl advmod agent appos attr aux auxpass case cc ccomp compound conj cop dobj mark neg nmod
    nsubj nsubj:pass nsubjpass obj obl pcomp pobj poss prep punct relcl xcomp"""
)

seeded_settings = settings(
    max_examples=80,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)


@st.composite
def generate_trees(draw):
    """One to three sentences, in the notation of `build_doc`."""
    vocabulary = st.sampled_from([f"{name}/NNP" for name in NAMES]) | st.sampled_from(sorted(OTHER_TOKENS))
    tokens = []
    for size in draw(st.lists(st.integers(2, 8), min_size=1, max_size=3)):
        root, *rest = order = draw(st.permutations(range(len(tokens), len(tokens) + size)))
        arcs = {root: f"ROOT/{root}"}
        for rank, token in enumerate(rest, start=1):
            arcs[token] = f"{draw(st.sampled_from(sorted(LABELS)))}/{draw(st.sampled_from(order[:rank]))}"
        tokens += [f"{draw(vocabulary)}/{arc}" for _, arc in sorted(arcs.items())]
    # A Doc with none of the usual labels would be refused.
    return " ".join([*tokens, f"it/PRP/nsubj/{len(tokens) + 1} grew/VBD/ROOT/{len(tokens) + 1}"])


@seeded_settings
@given(generate_trees())
def test_pattern_has_two_placeholders_and_no_name(analyze_document, build_doc, tree):
    for pair in analyze_document(build_doc(tree), entities=NAMES).pairs:
        assert pair.first < pair.second and pair.patterns
        for pattern in pair.patterns + pair.unasserted_patterns:
            assert sorted(re.findall(r"\b[XY]\b", pattern)) == ["X", "Y"]
            assert not re.search(rf"\b({'|'.join(NAMES)})\b", pattern, re.IGNORECASE)
            assert orient_pattern(pattern)[0] == orient_pattern(mirror_pattern(pattern))[0]


@seeded_settings
@given(generate_trees())
def test_patterns_are_invariant_to_names(analyze_document, build_doc, tree):
    def list_patterns(tree, names):
        pairs = analyze_document(build_doc(tree), entities=names).pairs
        return [(pair.first, pair.second, pair.patterns, pair.unasserted_patterns) for pair in pairs]

    renamed = re.sub("|".join(NAMES), lambda name: NAMES[name[0]], tree)
    assert list_patterns(tree, NAMES) == list_patterns(renamed, NAMES.values())


@seeded_settings
@given(generate_trees())
def test_evidence_offsets_match_text_in_both_directions(analyze_document, build_doc, tree):
    doc = build_doc(tree)
    document = analyze_document(doc)
    for pair in document.pairs:
        forward, reverse = (
            find_evidence(document, pair, is_reversed, lambda p: [0] * len(p), 1.0, True)
            for is_reversed in (False, True)
        )
        assert (
            forward["pattern"] == mirror_pattern(reverse["pattern"])
            and forward["sentence"] == reverse["sentence"]
        )
        assert (forward["head_span"], forward["tail_span"]) == (reverse["tail_span"], reverse["head_span"])
        for end, entity in (("head", pair.first), ("tail", pair.second)):
            span = doc.char_span(*forward[f"{end}_span"])
            assert (span.start, span.end) in [(m.start, m.end) for m in document.entities[entity].mentions]
            assert forward["sentence"][slice(*forward[f"{end}_mark"])] == span.text
