"""Model-written sentences with coordination, hedges and rare names, and the pairs that they state."""

import pytest

DRUGS = ("erlotinib", "bortezomib", "metformin", "rapamycin", "lithium")
TARGETS = ("EGFR", "mTOR", "JAK2", "AMPK", "gout", "nausea")
NAMES = (*DRUGS, *TARGETS, "Acme", "Borealis", "Globex", "Helix", "Initech", "Juno")


@pytest.fixture
def find_patterns(analyze_document):
    """Returns the asserted patterns of each candidate pair, whose names are in order of first mention."""

    def find_patterns(text):
        document = analyze_document(text, entities=NAMES)
        names = [entity.name for entity in document.entities]
        return {(names[pair.first], names[pair.second]): pair.patterns for pair in document.pairs}

    return find_patterns


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        (
            "Mia Cole and Sam Reed were born in Turin and Ghent, respectively.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent",
        ),
        (
            "Mia Cole and Sam Reed were respectively born in Turin and in Ghent.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent",
        ),
        (
            "Mia Cole and Sam Reed were born in Turin, Italy and Ghent, Belgium, respectively.",
            "X was born in Y",
            "Mia Cole: Turin; Mia Cole: Italy; Sam Reed: Ghent; Sam Reed: Belgium",
        ),
        (
            "Mia Cole and Sam Reed were born in 1950 and 1962 respectively.",
            "X was born in Y (date)",
            "Mia Cole: 1950; Sam Reed: 1962",
        ),
        (
            "In 1990, Acme, Globex and Initech bought Borealis, Helix and Juno, respectively.",
            "X buy Y",
            "Acme: Borealis; Globex: Helix; Initech: Juno",
        ),
        (
            "Borealis and Helix were bought by Acme and Globex, respectively.",
            "Y buy X",
            "Borealis: Acme; Helix: Globex",
        ),
        (
            "Erlotinib and rapamycin inhibit EGFR and mTOR, respectively.",
            "X inhibit Y",
            "erlotinib: EGFR; rapamycin: mTOR",
        ),
        ("Lithium and metformin cause tremor and nausea, respectively.", "X cause Y", "metformin: nausea"),
        (
            "Mia Cole was born in Turin and Sam Reed in Ghent.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent",
        ),
        (
            "Mia Cole was born in Turin, Sam Reed in Ghent, and Eva Stone in Oslo.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent; Eva Stone: Oslo",
        ),
        (
            "Mia Cole was born in Turin; Sam Reed, in Ghent.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent",
        ),
        (
            "Mia Cole was born in Turin in 1950 and Sam Reed in Ghent in 1962.",
            "X was born in Y (date)",
            "Mia Cole: 1950; Sam Reed: 1962",
        ),
        (
            "Mia Cole was born in Turin and her friend Sam Reed in Ghent.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent",
        ),
        ("Mia Cole was born in Turin and her brother in Ghent.", "X was born in Y", "Mia Cole: Turin"),
        ("Acme is based in Leeds and Globex in Madrid.", "X was based in Y", "Acme: Leeds; Globex: Madrid"),
        ("Borealis was bought by Acme and Helix by Globex.", "Y buy X", "Borealis: Acme; Helix: Globex"),
        ("Acme bought Borealis, and Globex, Helix.", "X buy Y", "Acme: Borealis; Globex: Helix"),
        ("Erlotinib inhibits EGFR, and rapamycin mTOR.", "X inhibit Y", "erlotinib: EGFR; rapamycin: mTOR"),
        ("Erlotinib binds to EGFR and rapamycin to mTOR.", "X bind to Y", "erlotinib: EGFR; rapamycin: mTOR"),
        ("Acme bought Borealis and Globex bought Helix.", "X buy Y", "Acme: Borealis; Globex: Helix"),
        (
            "Mia Cole was born in Turin, Sam Reed in Ghent.",
            "X was born in Y",
            "Mia Cole: Turin; Sam Reed: Ghent",
        ),
        (
            "Mia Cole works for Acme and Sam Reed for Globex.",
            "X work for Y",
            "Mia Cole: Acme; Sam Reed: Globex",
        ),
        (
            "Lithium and metformin, which are old drugs, cause gout and nausea, respectively.",
            "X cause Y",
            "lithium: gout; metformin: nausea",
        ),
        # Coordination that distributes.
        ("Erlotinib inhibits EGFR/JAK2.", "X inhibit Y", "erlotinib: EGFR; erlotinib: JAK2"),
        ("Erlotinib inhibits JAK2 (Bayer, Leverkusen, Germany).", "X inhibit Y", "erlotinib: JAK2"),
        ("Acme bought Borealis in 1990 and Helix in 1995.", "X buy Y", "Acme: Borealis; Acme: Helix"),
        ("Acme bought Borealis and Helix in Leeds.", "X buy Y", "Acme: Borealis; Acme: Helix"),
        ("Acme bought Borealis, Helix and Juno.", "X buy Y", "Acme: Borealis; Acme: Helix; Acme: Juno"),
        ("Mia Cole and Sam Reed were born in Turin.", "X was born in Y", "Mia Cole: Turin; Sam Reed: Turin"),
        ("Mia Cole lived in Turin and Ghent in 1990.", "X live in Y", "Mia Cole: Turin; Mia Cole: Ghent"),
        (
            "Mia Cole lived in Rome and Paris in France.",
            "X live in Y",
            "Mia Cole: Rome; Mia Cole: Paris; Mia Cole: France",
        ),
        (
            "Erlotinib and lithium inhibit EGFR and JAK2.",
            "X inhibit Y",
            "erlotinib: EGFR; erlotinib: JAK2; lithium: EGFR; lithium: JAK2",
        ),
        # A contrast excludes its second name.
        ("Acme bought Borealis rather than Helix.", "X buy Y", "Acme: Borealis"),
        ("Lithium inhibits JAK2 but not EGFR.", "X inhibit Y", "lithium: JAK2"),
        ("Acme bought Borealis, but did Globex buy Helix?", "X buy Y", "Acme: Borealis"),
        ("Lithium caused nausea; none had gout.", "X cause Y", "lithium: nausea"),
    ],
)
def test_pattern_holds_for_exactly_the_stated_pairs(find_patterns, text, pattern, expected):
    pairs = {pair for pair, patterns in find_patterns(text).items() if pattern in patterns}
    assert pairs == {tuple(pair.split(": ")) for pair in expected.split("; ")}


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        ("Mia Cole and Sam Reed were born in Turin and Ghent, respectively.", ("Mia Cole", "Ghent")),
        ("Mia Cole was born in Turin and Sam Reed in Ghent.", ("Mia Cole", "Ghent")),
        ("Mia Cole was born in Turin and Sam Reed in Ghent.", ("Mia Cole", "Sam Reed")),
        ("Acme bought Borealis in 1990 and Helix in 1995.", ("Borealis", "1995")),
        ("We recorded lithium, nausea, metformin and gout.", ("lithium", "nausea")),
        ("Keywords: lithium; nausea; metformin", ("lithium", "nausea")),
        ("The bidders were Acme, Globex and Initech.", ("Acme", "Initech")),
        ("Mia Cole's mother was born in Turin.", ("Mia Cole", "Turin")),
        ("Acme's rival Globex bought Helix.", ("Acme", "Helix")),
        ("The buyer was Acme or Globex.", ("Acme", "Globex")),
    ],
)
def test_mismatched_listed_or_indirect_pair_is_no_candidate(find_patterns, text, pair):
    assert pair not in find_patterns(text)


def test_known_roles_show_which_names_are_parallel(analyze_document):
    kb = [
        ("erlotinib", "inhibits", "JAK2"),
        ("rapamycin", "inhibits", "AMPK"),
        ("lithium", "inhibits", "EGFR"),
    ]
    document = analyze_document("Erlotinib inhibits EGFR and rapamycin AMPK.", kb)
    pairs = [(pair.first, pair.second) for pair in document.pairs if "X inhibit Y" in pair.patterns]
    assert sorted(pairs) == [(0, 1), (2, 3)]


def test_apposition_in_list_stays_candidate(find_patterns):
    assert ("Turin", "Italy") in find_patterns("She toured Turin, Italy and Belgium.")


@pytest.mark.parametrize(
    "text",
    [
        "Was Juno bought by Initech?",
        "Has Juno been bought by Initech?",
        'The paper asked: "Was Juno bought by Initech?"',
        "Juno was bought by Initech: fact or fiction?",
        "Why was Juno bought by Initech?",
        "Is nausea caused by lithium?",
        "Can EGFR be inhibited by erlotinib?",
        "Does lithium cause nausea: a randomized trial.",
        "Juno may have been bought by Initech.",
        "Juno was reportedly bought by Initech.",
        "Juno is rumoured to have been bought by Initech.",
        "Nausea was not caused by lithium.",
        "EGFR is thought to be inhibited by erlotinib.",
        "Bortezomib failed to inhibit JAK2.",
        "Bortezomib appears to inhibit JAK2.",
        "Bortezomib possibly targets mTOR.",
        "There is no evidence that lithium blocks mTOR.",
        "We tested the hypothesis that lithium blocks mTOR.",
        "We tested whether rapamycin inhibits AMPK.",
        "Neither lithium nor metformin inhibits JAK2.",
        "Lithium had no effect on nausea.",
        "We found no association between lithium and nausea.",
        "The role of lithium in nausea is unclear.",
        "It has been suggested that lithium causes nausea.",
        "Initech is said to have bought Juno.",
    ],
)
def test_hedged_negated_or_questioned_pair_is_no_candidate(find_patterns, text):
    assert find_patterns(text) == {}


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("{} inhibits {}.", "X inhibit Y"),
        ("{} targets {} in mice.", "X target Y"),
        ("{} induced {}.", "X induce Y"),
        ("{} binds to {}.", "X bind to Y"),
        ("{} not only suppresses {}.", "X suppress Y"),
        ("{}, a new drug, strongly blocks {}.", "X block Y"),
        ("{} blocks AMPK and activates {}.", "X activate Y"),
        ("{} reduces the expression of {}.", "X reduce expression of Y"),
    ],
)
def test_pattern_does_not_depend_on_parse_of_rare_names(find_patterns, template, pattern):
    for drug, target in zip(DRUGS, ("EGFR", "mTOR", "JAK2", "gout", "nausea"), strict=True):
        assert pattern in find_patterns(template.format(drug.title(), target))[drug, target]


def test_misparsed_object_keeps_the_parser_pattern_too(analyze_document, build_doc):
    doc = build_doc("Al/NNP/nsubj/1 inhibits/VBZ/ROOT/1/inhibit Bo/NNP/npadvmod/1")
    (pair,) = analyze_document(doc, entities=["Al", "Bo"]).pairs
    assert pair.patterns == ["X inhibit Y", "X inhibit, Y"]


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        ("The owner of Acme bought Helix.", ("Acme", "Helix")),
        ("The owner of Acme and Globex bought Helix.", ("Globex", "Helix")),
        ("Acme bought Globex shares from Helix.", ("Acme", "Globex")),
    ],
)
def test_word_order_does_not_make_a_modifier_an_argument(find_patterns, text, pair):
    assert "X buy Y" not in find_patterns(text).get(pair, [])
