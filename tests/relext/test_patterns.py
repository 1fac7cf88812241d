import pytest

from relext.patterns.notation import ELLIPSIS
from relext.patterns.statements import SENTENCE_WINDOW_SIZE


def format_patterns(document):
    """Return each same-sentence pattern with the names in place of X and Y."""
    names = [entity.name for entity in document.entities]
    return {
        pattern.replace("X", "{0}").replace("Y", "{1}").format(names[pair.first], names[pair.second])
        for pair in document.pairs
        for pattern in pair.patterns
        if ELLIPSIS not in pattern
    }


def test_coordinated_parents_each_get_a_pattern(analyze_document):
    document = analyze_document(
        "John Lennon was a singer. John was born in Liverpool, to Julia and Alfred Lennon."
    )
    assert format_patterns(document) >= {
        "John Lennon was born in Liverpool",
        "John Lennon was born to Julia Lennon",
        "John Lennon was born to Alfred Lennon",
        "Julia Lennon and Alfred Lennon",
    }


@pytest.mark.parametrize(
    ("english", "universal", "pattern"),
    [
        (
            "Al/NNP/nsubj/1 bought/VBD/ROOT/1/buy Bo/NNP/dobj/1",
            "Al/NNP/nsubj/1 bought/VBD/ROOT/1/buy Bo/NNP/obj/1",
            "Al buy Bo",
        ),
        (
            "Bo/NNP/nsubjpass/2 was/VBD/auxpass/2/be bought/VBN/ROOT/2/buy by/IN/agent/2 Al/NNP/pobj/3",
            "Bo/NNP/nsubj:pass/2 was/VBD/aux:pass/2/be bought/VBN/ROOT/2/buy by/IN/case/4 Al/NNP/obl:agent/2",
            "Al buy Bo",
        ),
        (
            "Al/NNP/nsubjpass/2 was/VBD/auxpass/2/be born/VBN/ROOT/2/bear in/IN/prep/2 Bo/NNP/pobj/3",
            "Al/NNP/nsubj:pass/2 was/VBD/aux:pass/2/be born/VBN/ROOT/2/bear in/IN/case/4 Bo/NNP/obl/2",
            "Al was born in Bo",
        ),
        (
            "Al/NNP/nsubj/1 is/VBZ/ROOT/1/be chief/NN/attr/1 of/IN/prep/2 Bo/NNP/pobj/3",
            "Al/NNP/nsubj/2 is/VBZ/cop/2/be chief/NN/ROOT/2 of/IN/case/4 Bo/NNP/nmod/2",
            "Al is chief of Bo",
        ),
        (
            "Al/NNP/ROOT/0 ,/,/punct/0 chief/NN/appos/0 of/IN/prep/2 Bo/NNP/pobj/3",
            "Al/NNP/ROOT/0 ,/,/punct/2 chief/NN/appos/0 of/IN/case/4 Bo/NNP/nmod/2",
            "Al is chief of Bo",
        ),
        (
            "Bo/NNP/poss/2 's/POS/case/0 chief/NN/ROOT/2 Al/NNP/appos/2",
            "Bo/NNP/nmod:poss/2 's/POS/case/0 chief/NN/ROOT/2 Al/NNP/appos/2",
            "Al is chief of Bo",
        ),
        (
            "Bo/NNP/ROOT/0 which/WDT/dobj/3 Al/NNP/nsubj/3 bought/VBD/relcl/0/buy",
            "Bo/NNP/ROOT/0 which/WDT/obj/3 Al/NNP/nsubj/3 bought/VBD/acl:relcl/0/buy",
            "Al buy Bo",
        ),
        (
            "Al/NNP/nsubj/1 grew/VBD/ROOT/1/grow and/CC/cc/1 bought/VBD/conj/1/buy Bo/NNP/dobj/3",
            "Al/NNP/nsubj/1 grew/VBD/ROOT/1/grow and/CC/cc/3 bought/VBD/conj/1/buy Bo/NNP/obj/3",
            "Al buy Bo",
        ),
    ],
)
def test_both_label_schemes_give_same_pattern(analyze_document, build_doc, english, universal, pattern):
    for tokens in (english, universal):
        assert format_patterns(analyze_document(build_doc(tokens), entities=["Al", "Bo"])) == {pattern}


@pytest.mark.parametrize(
    "tokens",
    [
        "Al/RB/advmod/1 treats/VBZ/ROOT/1/treat Bo/NNP/dobj/1",
        "Al/NN/compound/1 treats/NNS/nsubj/2/treat Bo/VBZ/ROOT/2",
        "Al/NN/compound/1 treats/NNS/ROOT/1/treat Bo/NN/appos/1",
    ],
)
def test_misparsed_rare_names_give_surface_pattern(analyze_document, build_doc, tokens):
    assert format_patterns(analyze_document(build_doc(tokens), entities=["Al", "Bo"])) == {"Al treat Bo"}


def test_conjuncts_do_not_leak_into_the_path(analyze_document, build_doc):
    doc = build_doc(
        "Al/NNP/nsubj/3 and/CC/cc/0 Bo/NNP/conj/0 founded/VBD/ROOT/3/found "
        "Cy/NNP/dobj/3 ,/,/punct/4 Di/NNP/conj/4 and/CC/cc/6 Ed/NNP/conj/6"
    )
    founded = {f"{founder} found {firm}" for founder in ("Al", "Bo") for firm in ("Cy", "Di", "Ed")}
    assert format_patterns(analyze_document(doc)) == founded | {"Al and Bo"}


def test_name_particle_is_not_a_preposition(analyze_document, build_doc):
    doc = build_doc("Al/NNP/nsubj/1 wrote/VBD/ROOT/1/write to/IN/case/4 Van/NNP/case/4 Bo/NNP/obl/1")
    assert format_patterns(analyze_document(doc, entities=["Al", "Van Bo"])) == {"Al write to Van Bo"}


def test_possessive_article_and_apposition_are_collapsed(analyze_document):
    patterns = format_patterns(analyze_document("Tom Hill's wife Ann Ray visited the Louvre."))
    assert patterns >= {"Ann Ray is wife of Tom Hill", "Ann Ray visit Louvre"}
    assert "Tom Hill visit Louvre" not in patterns


def test_date_and_location_give_distinct_patterns(analyze_document):
    patterns = format_patterns(analyze_document("Tom Hill was born in Leeds in 1940."))
    assert patterns >= {"Tom Hill was born in Leeds", "Tom Hill was born in 1940 (date)"}


def test_cross_sentence_pair_gets_topic_pattern(analyze_document):
    document = analyze_document("Acme makes rockets. Production started in Leeds.", entities=["Acme"])
    assert [pair.patterns for pair in document.pairs] == [["X … start in Y"]]


def test_negation_is_detected_in_universal_dependencies(analyze_document, build_doc):
    doc = build_doc("Al/NNP/nsubj/3 did/VBD/aux/3/do not/RB/advmod/3 buy/VB/ROOT/3 Bo/NNP/obj/3")
    assert analyze_document(doc).pairs == []


def test_pair_count_is_linear_in_list_length(analyze_document, build_doc):
    count = 400
    items = " ".join(f"Name{i}x/NNP/conj/{max(2 * i - 2, 0)} ,/,/punct/{2 * i}" for i in range(count))
    document = analyze_document(build_doc(items.replace("conj", "ROOT", 1)))
    assert len(document.entities) == count
    assert len(document.syntax.statements) <= (SENTENCE_WINDOW_SIZE + 1) * count
    assert len(document.pairs) < 50 * count
