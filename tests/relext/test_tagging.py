"""Learned names: the tagger, the types, links to known entities, and variants of new names."""

import pickle
import random
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relext import RelationExtractor
from relext.knowledge_base import KnowledgeBase
from relext.mentions.gazetteer import Spelling
from relext.options import DEFAULT_PIPELINE
from relext.parsing.document import Parse
from relext.parsing.pipeline import parse_texts
from relext.readers.knowledge_base import read_knowledge_base
from relext.tagging import features, training
from relext.tagging.detection import detect_entities
from relext.tagging.entity_types import infer_role_types
from relext.tagging.spelling import NameIndex, compute_name_key
from relext.tagging.tagger import TaggedSpan, Tagger
from relext.tagging.variants import EntityRecord, merge_records

STEMS = ["".join(parts) for parts in product("bcdlmt", ["al", "er", "on", "ur", "iv", "yz"])]
random.Random(0).shuffle(STEMS)  # so that the dictionary lacks random names
DRUGS = [stem + ("afenib", "omycin")[index % 2] for index, stem in enumerate(STEMS)]
DISEASES = [stem[::-1] + ("uritis", "opathy")[index % 2] for index, stem in enumerate(STEMS)]
KNOWN_COUNT = 28  # the corpus also has the other names
FILLERS = ["The nurses recorded the doses.", "Most patients left the hospital.", "The trial ended in spring."]


def parse_all(texts):
    return [Parse.from_bytes(*pair) for pair in zip(texts, parse_texts(DEFAULT_PIPELINE, texts), strict=True)]


@pytest.fixture(scope="module")
def texts():
    rng = random.Random(0)
    return [
        f"In this trial, {drug} caused {disease}. {rng.choice(FILLERS)} "
        f"Patients with {rng.choice(DISEASES)} never received {rng.choice(DRUGS)}."
        for drug, disease in zip(DRUGS, DISEASES, strict=True)
    ]


@pytest.fixture(scope="module")
def names_file(tmp_path_factory):
    rows = [f"C{index}\t{name}\tDrug" for index, name in enumerate(DRUGS[:KNOWN_COUNT])]
    rows += [f"D{index}\t{name}\tDisease" for index, name in enumerate(DISEASES[:KNOWN_COUNT])]
    file = tmp_path_factory.mktemp("tagging") / "names.tsv"
    file.write_text("\n".join(["id\tname\ttype", *rows]))
    return file


@pytest.fixture(scope="module")
def trained(texts, names_file):
    facts = [(f"C{index}", "causes", f"D{index}") for index in range(KNOWN_COUNT)]
    return RelationExtractor(preset="fast", workers=1).fit(texts, facts, names=names_file)


def extract_rows(extractor, texts):
    facts = extractor.extract(texts)
    return set(facts.select("head", "tail", "head_type", "tail_type", "head_is_new", "tail_is_new").rows())


def test_new_names_are_extracted_with_their_types(trained):
    assert extract_rows(trained, ["In this trial, quixomycin caused phlegmuritis."]) == {
        ("quixomycin", "phlegmuritis", "Drug", "Disease", True, True)
    }


def test_unmatched_names_of_the_training_corpus_are_not_learned_as_negatives(trained, texts):
    expected = set(zip(DRUGS[KNOWN_COUNT:], DISEASES[KNOWN_COUNT:], strict=True))
    found = {row[:2] for row in extract_rows(trained, texts)}
    assert found <= expected
    assert len(found) > len(expected) / 2


def test_misspelled_name_links_to_its_id(trained):
    misspelled = DRUGS[1].replace("omycin", "ommycin")
    assert extract_rows(trained, [f"In this trial, {misspelled} caused phlegmuritis."]) == {
        ("C1", "phlegmuritis", "Drug", "Disease", False, True)
    }


def test_variants_of_a_new_name_merge_across_documents(trained):
    diseases = ["haemophlegmopathy", "hemophlegmopathy", "hemophlegmopathy"]
    facts = trained.extract([f"In this trial, quixomycin caused {disease}." for disease in diseases])
    assert facts.select("head", "tail").rows() == [("quixomycin", "hemophlegmopathy")]
    assert sorted(item["doc"] for item in facts["evidence"][0]) == ["0", "1", "2"]


def test_tagger_survives_saving_and_pickling(trained, tmp_path):
    trained.save(tmp_path / "model")
    text = "In this trial, quixomycin caused phlegmuritis."
    assert RelationExtractor.load(tmp_path / "model", workers=1).extract(text).equals(trained.extract(text))
    (parse,) = parse_all([text])
    copy = pickle.loads(pickle.dumps(trained._knowledge_base))
    assert copy.tagger.tag_spans(parse) == trained._knowledge_base.tagger.tag_spans(parse) != []


def test_annotated_entities_get_the_types_that_the_model_knows(trained):
    entities = [[15, 25, "CHEM", "X1"], [33, 45, "DIS", "X2"]]
    record = {"text": "In this trial, quixomycin caused phlegmuritis.", "entities": entities}
    assert extract_rows(trained, [record]) == {("X1", "X2", "CHEM", "DIS", True, True)}


@pytest.mark.parametrize(
    ("relation_types", "expected"),
    [
        (["drug", "Disease"], [("quixomycin", "Drug"), ("phlegmuritis", "Disease")]),
        (None, [("quixomycin", ""), ("1998", "")]),
    ],
)
def test_tagger_trains_without_facts(texts, names_file, relation_types, expected):
    sources = (
        {"names": names_file} if relation_types else {"aliases": [[name] for name in DRUGS[:KNOWN_COUNT]]}
    )
    knowledge_base = training.add_tagger(
        parse_all(texts), read_knowledge_base(**sources), 0, relation_types or ()
    )
    (parse,) = parse_all(["In this trial, quixomycin caused phlegmuritis in 1998."])
    assert [(entity.name, entity.type_name) for entity in detect_entities(parse, knowledge_base)] == expected


@pytest.mark.parametrize(("names", "count"), [([name.title() for name in DRUGS], 36), (DRUGS, 5)])
def test_no_tagger_for_capitalized_or_few_names(names, count):
    knowledge_base = read_knowledge_base(aliases={name: name for name in names[:count]})
    parses = parse_all([f"We met {name}." for name in names])
    assert training.add_tagger(parses, knowledge_base, seed=0) is knowledge_base


def test_sample_is_bounded_and_repeats(monkeypatch):
    monkeypatch.setattr(training, "_MAX_SAMPLE_TOKENS", 100)
    parses = [Parse(str(index), starts=[0] * 10) for index in range(200)]
    sample = training._sample_documents(parses, seed=1)
    assert len(sample) == 10
    assert sample == training._sample_documents(parses, seed=1) != training._sample_documents(parses, seed=2)


def test_chunks_partition_a_long_document(monkeypatch):
    monkeypatch.setattr(features, "_CHUNK_TOKEN_COUNT", 8)
    (parse,) = parse_all(["Aspirin causes pain. It is cheap. Zinc causes renal failure. It is a metal."])
    chunks = list(features.split_chunks(parse))
    assert [chunk.tokens for chunk in chunks] == [range(8), range(8, 18)]
    spans = features.ChunkEncoder({}).encode_chunk(chunks[1]).spans + 8
    surfaces = {parse.get_surface(*span) for span in spans}
    assert {"Zinc", "renal failure", "metal"} <= surfaces
    assert not any("." in surface or surface.endswith(" a") for surface in surfaces)


class FixedTagger(Tagger):
    """Tags the phrases in `probabilities` as diseases."""

    def __init__(self, probabilities):
        super().__init__({}, [], ["Disease"], ["Disease"], {}, True)
        self.probabilities = probabilities

    def tag_spans(self, parse):
        spans = ((start, end) for end in range(len(parse) + 1) for start in range(end))
        return [
            TaggedSpan(*span, "Disease", self.probabilities[surface])
            for span in spans
            if (surface := parse.get_surface(*span)) in self.probabilities
        ]


@pytest.mark.parametrize(
    ("text", "probabilities", "expected"),
    [
        ("We saw sudden death.", {"sudden death": 0.9}, ["sudden death"]),
        ("We saw sudden death.", {"sudden death": 0.3}, ["death"]),
        ("We saw severe pain.", {"severe pain": 0.9}, ["pain"]),
        ("We saw zinc pain.", {"zinc pain": 0.9}, ["zinc", "pain"]),
        ("We saw Kawasaki disease in Oslo.", {"disease": 0.9}, ["Kawasaki disease"]),
        ("We saw the dopamine receptor.", {"dopamine": 0.9}, []),
        ("We saw the ovarian artery.", {"ovarian": 0.9}, []),
        ("We saw a syndrome.", {"syndrome": 0.9}, []),
        ("We saw gout (Hale et al., 2004).", {"gout": 0.9, "Hale": 0.9}, ["gout"]),
        (
            "Tremors came first, then tremor and tremors.",
            {"Tremors": 0.9, "tremor": 0.9, "tremors": 0.9},
            ["tremors"],
        ),
    ],
)
def test_tagged_spans_combine_with_other_names(text, probabilities, expected):
    types = {"zinc": "Drug"} | dict.fromkeys(["death", "pain", *(f"{s} syndrome" for s in STEMS)], "Disease")
    spellings = [Spelling(name, name, False) for name in types]
    knowledge_base = KnowledgeBase(spellings=spellings, types=types, tagger=FixedTagger(probabilities))
    assert [entity.name for entity in detect_entities(*parse_all([text]), knowledge_base)] == expected


def test_roles_with_the_same_entities_have_one_type():
    facts = [("a", "treats", "x"), ("b", "treats", "y"), ("c", "treats", "z"), ("a", "causes", "y")]
    knowledge_base = KnowledgeBase(facts=facts)
    assert infer_role_types(knowledge_base, "abcxyz") == {
        ">treats": "head of treats",
        ">causes": "head of treats",
        "<treats": "tail of treats",
        "<causes": "tail of treats",
    }
    assert infer_role_types(replace(knowledge_base, types={"a": "Drug"}), "abcxyz")[">treats"] == "Drug"


@pytest.fixture(scope="module")
def name_index():
    names = {
        "edema": ["oedema"],
        "bladder tumor": ["tumours of the bladder"],
        "hypertension": [],
        "dysphasia": [],
        "amphotericin": [],
        "ethanolamine": [],
        "AIDS": [],
        "2-chloro-4-nitrophenol": [],
        "renal failure": ["kidney failure"],
        "renal cyst": ["kidney cyst"],
        "renal stone": [],
        "psychosis": [],
    }
    return NameIndex(Spelling(text, name, text != name) for name in names for text in (name, *names[name]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Oedemas", "edema"),
        ("bladder tumours", "bladder tumor"),
        ("hypertensive", "hypertension"),
        ("psychoses", "psychosis"),
        ("amphotercin", "amphotericin"),
        ("amphoteircin", "amphotericin"),
        ("kidney stones", "renal stone"),
        ("hypotension", None),
        ("dysphagia", None),
        ("methanolamine", None),
        ("aids", None),
        ("4-chloro-2-nitrophenol", None),
        ("kidney", None),
        ("liver stone", None),
    ],
)
def test_name_index_links_only_variants(name_index, name, expected):
    assert name_index.find_entity(name) == expected


def test_name_index_does_not_choose_between_entities():
    index = NameIndex([Spelling("renal tumor", "A", False), Spelling("renal tumour", "B", False)])
    assert index.find_entity("renal tumours") is None


@given(st.lists(st.sampled_from(["tumor", "Tumor", "tumours", "edema", "oedema", "gout"])), st.randoms())
def test_merged_names_are_the_most_frequent_in_any_order(names, rng):
    def merge_names():
        return merge_records(Counter(EntityRecord(n, compute_name_key(n), "", True, "") for n in names))

    merged = merge_names()
    rng.shuffle(names)
    assert merge_names() == merged
    for name, record in merged.items():
        variants = [other for other in names if compute_name_key(other) == compute_name_key(name)]
        assert variants.count(record.name) == np.unique_counts(variants).counts.max()
