"""The user's own entities: PubTator files, spans in records, and `Doc`s with `kb_id`."""

import gzip
import json

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Span

from kge_pyg.errors import InputError
from relext import Corpus, RelationExtractor
from relext.knowledge_base import KnowledgeBase
from relext.matrix.pairs import find_pairs
from relext.options import DEFAULT_PIPELINE
from relext.parsing.document import EntitySpan, Metadata, Parse
from relext.parsing.pipeline import parse_texts

PUBTATOR = """7|t|Zinc causes nausea.
7|a|Renal and hepatic failure follow rashes.
7\t0\t4\tZinc\tChemical\tMESH:C1
7\t12\t18\tnausea\tDisease\tD1
7\t20\t45\tRenal and hepatic failure\tDisease\tD2|D3\tRenal failure|hepatic failure
7\t53\t59\trashes\tDisease\t-1
7\tCID\tC1\tD9

8|t|Nothing is annotated.
8|a|
"""
PUBTATOR_SPANS = (
    EntitySpan(0, 4, "MESH:C1", "Chemical"),
    EntitySpan(12, 18, "D1", "Disease"),
    EntitySpan(20, 45, "D2", "Disease"),
    EntitySpan(20, 45, "D3", "Disease"),
    EntitySpan(53, 59, "", "Disease"),
)


def read_spans(source):
    return [document.metadata.entity_spans for document in Corpus(source)]


def parse_text(text, spans):
    parse = Parse.from_bytes(text, parse_texts(DEFAULT_PIPELINE, [text])[0])
    parse.metadata = Metadata(entity_spans=tuple(spans))
    return parse


def list_mentions(document):
    return {
        entity.name: [document.parse.get_offsets(m.start, m.end) for m in entity.mentions if m.is_name]
        for entity in document.entities
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.pubtator", PUBTATOR.encode()),
        ("a.pubtator.gz", gzip.compress(PUBTATOR.encode())),
        ("a.PubTator.txt", PUBTATOR.replace("\n", "\r\n").encode("utf-8-sig")),
        ("b.pubtator", PUBTATOR.replace("\n\n", "\n").encode("utf-16")),
    ],
)
def test_pubtator_gives_texts_and_entities(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    first, second = Corpus(tmp_path / name)
    assert (first.id, first.text) == ("7", "Zinc causes nausea. Renal and hepatic failure follow rashes.")
    assert first.metadata.entity_spans == PUBTATOR_SPANS
    assert (second.id, second.metadata.entity_spans) == ("8", ())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1|t|Zinc | iron.\n1\tCID\tC1\tD1", None),
        ("1|t|αβ and zinc.\n1\t9\t13\tzinc\tChemical\tC1", (EntitySpan(7, 11, "C1", "Chemical"),)),
        (
            "1|t|V600E.\n1\t0\t5\tV600E\tVariant\tp|SUB|V|600|E",
            (EntitySpan(0, 5, "p|SUB|V|600|E", "Variant"),),
        ),
        ("1|t|Zinc.\n1\t0\t4\tZinc\tChemical", (EntitySpan(0, 4, "", "Chemical"),)),
    ],
)
def test_pubtator_dialects(tmp_path, content, expected):
    (tmp_path / "a.pubtator").write_text(content)
    assert read_spans(tmp_path / "a.pubtator") == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1|t|Zinc.\n1\t0\t4\tIron\tChemical\tC1", "line 2: expected the entity 'Iron'.*has 'Zinc'"),
        ("1|t|Zinc.\n1 0 4 Zinc Chemical C1", "line 2: expected the tab-separated fields"),
        ("1|t|Zinc.\n1\t-1\t4\tZinc\tChemical\tC1", "line 2: expected the tab-separated fields"),
        ("Zinc causes nausea.", "line 1: expected a PubTator title"),
    ],
)
def test_invalid_pubtator_names_the_line(tmp_path, content, message):
    (tmp_path / "a.pubtator").write_text(content)
    with pytest.raises(InputError, match=message):
        read_spans(tmp_path / "a.pubtator")


@pytest.mark.parametrize(
    "fields",
    [
        {"entities": [{"start": 0, "end": 4, "id": "C1", "type": "Drug"}]},
        {"ents": [{"start": 0, "end": 4, "kb_id": "C1", "id": 7, "label": "Drug"}]},
        {"spans": [{"start": 0, "end": 1, "start_char": 0, "end_char": 4, "id": "C1", "label": "Drug"}]},
        {"entities": [{"ids": ["C1"], "type": "Drug", "spans": [[0, 4]]}]},
        {"entities": [{"id": "C1", "type": "Drug", "mentions": [{"start": 0, "end": 4}]}]},
    ],
)
def test_records_give_spans_in_every_container(tmp_path, fields):
    record = {"id": "a", "text": "Zinc causes nausea.", **fields}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    (tmp_path / "a.json").write_text(json.dumps([record]))
    pl.DataFrame([record]).write_parquet(tmp_path / "a.parquet")
    for source in [[record], pd.DataFrame([record]), pl.DataFrame([record]), *tmp_path.iterdir()]:
        assert read_spans(source) == [(EntitySpan(0, 4, "C1", "Drug"),)], source


@pytest.mark.parametrize("value", [["zinc"], "zinc", None, {"hashtags": []}, [{"name": "zinc"}], 3])
def test_field_without_offsets_is_not_an_annotation(value):
    assert read_spans([{"text": "Zinc causes nausea.", "entities": value}]) == [None]


@pytest.mark.parametrize(
    ("entities", "message"),
    [
        ([{"start": 5, "end": 99}], "5 to 99 are empty or outside the text"),
        ("[{'start': 0, 'end': 4}]", "expected its entities as JSON"),
        ([{"start": 4, "end": 2}], "4 to 2 are empty or outside the text"),
        ([{"start": 11, "end": 17}], "' nause', which is not a name"),
        ([{"start": None, "end": 4}], "got None and 4"),
        ([{"start": -1, "end": 2}], "got -1 and 2"),
        ([{"start": 0, "end": 4}, {"id": "C1"}], "got None and None"),
    ],
)
def test_invalid_span_skips_its_document(entities, message, caplog):
    records = [
        {"id": "a", "text": "Zinc causes nausea.", "entities": entities},
        {"text": "Hi", "entities": []},
    ]
    assert read_spans(records) == [()]
    assert "Document a" in caplog.text
    assert message in caplog.text


def test_only_annotated_entities_are_used():
    text = "Zinc causes nausea. Renal and hepatic failure follow rashes in Oslo."
    document = find_pairs("", parse_text(text, PUBTATOR_SPANS), KnowledgeBase(facts=[("C1", "causes", "D1")]))
    assert list_mentions(document) == {
        "C1": [(0, 4)],
        "D1": [(12, 18)],
        "D2": [(20, 45)],
        "D3": [(20, 45)],
        "rashes": [(53, 59)],
    }
    assert [entity.is_known for entity in document.entities] == [True, True, False, False, False]


@pytest.fixture(scope="module")
def compound_parse():
    return parse_text("IL6-induced fever rose.Anti-TNF/IL2 (5mg) and it", ())


@settings(max_examples=40, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 47), st.integers(1, 15)), min_size=1, max_size=4))
def test_any_spans_keep_their_offsets(compound_parse, starts_and_lengths):
    text = compound_parse.text
    offsets = {(start, min(start + length, len(text))) for start, length in starts_and_lengths}
    spans = [EntitySpan(a, b, f"{a}_{b}") for a, b in offsets if text[a:b] == text[a:b].strip()]
    compound_parse.metadata = Metadata(entity_spans=tuple(spans))
    document = find_pairs("", compound_parse, KnowledgeBase())
    assert list_mentions(document) == {span.id: [(span.start, span.end)] for span in spans}


def test_doc_with_kb_ids_is_used_as_given(extractor, build_doc):
    doc = build_doc("Initech/NNP/nsubj/1 bought/VBD/ROOT/1/buy Hooli/NNP/dobj/1 ././punct/1")
    doc.ents = [Span(doc, 0, 1, "ORG"), Span(doc, 2, 3, "ORG")]
    assert [(fact["head"], fact["tail"]) for fact in extractor.annotate(doc)] == [("Initech", "Hooli")]
    doc.ents = [Span(doc, 0, 1, "Firm", kb_id="Q1"), Span(doc, 2, 3, "Firm", kb_id="NIL")]
    columns = ("head", "head_label", "head_type", "relation", "tail")
    expected = [("Q1", "Initech", "Firm", "acquired", "Hooli")]
    assert extractor.extract([doc]).select(columns).rows() == expected
    assert [tuple(map(fact.get, columns)) for fact in extractor.annotate(doc)] == expected


def test_training_on_pubtator_ignores_relation_rows_and_learns_the_spellings(tmp_path):
    pairs = [("Zinc", "nausea"), ("Iron", "cramps"), ("Lead", "tremor")]
    (tmp_path / "a.pubtator").write_text(
        "\n".join(
            f"{i}|t|{drug} causes {effect}.\n{i}\t0\t4\t{drug}\tChemical\tC{i}\n"
            f"{i}\t12\t18\t{effect}\tDisease\tD{i}\n{i}\tCID\tC{i}\tD{i}\n"
            for i, (drug, effect) in enumerate(pairs)
        )
    )
    facts = [("C0", "induces", "D0"), ("C1", "induces", "D1")]
    trained = RelationExtractor(preset="fast", workers=1).fit(tmp_path / "a.pubtator", facts)
    assert trained.found.select("relation", "facts").rows() == [("induces", 2)]
    columns = ("head", "tail", "head_type", "tail_type", "tail_label")
    expected = [("C2", "D2", "Chemical", "Disease", "tremor")]
    assert trained.extract(tmp_path / "a.pubtator").select(columns).rows() == expected
    assert trained.extract("Lead causes tremor.").select(columns).rows() == expected
