import pandas as pd
import polars as pl
import pytest

from kge_pyg import KnowledgeGraph
from kge_pyg.errors import InputError
from relext import RelationExtractor
from relext.readers.knowledge_base import read_knowledge_base

FACTS = [("Acme", "owns", "Beta"), ("Ива", "owns", "Delta")]
ALIASES = [("Acme Ltd", "Acme"), ("NA", "007")]


def list_aliases(source, **options):
    spellings = read_knowledge_base(aliases=source, **options).spellings
    return [(s.entity, s.text) for s in sorted(spellings, key=lambda s: (s.entity, s.text)) if s.is_alias]


def test_all_graph_sources_give_same_facts(tmp_path):
    columns = ["head", "relation", "tail"]
    (tmp_path / "kb.tsv").write_text("\n".join(map("\t".join, FACTS)), "cp1251")
    frames = [pl.DataFrame(FACTS, columns, orient="row"), pd.DataFrame(FACTS, columns=columns)]
    for source in (tmp_path / "kb.tsv", FACTS, iter(FACTS), *frames, KnowledgeGraph.from_rows(FACTS)):
        assert read_knowledge_base(source, encoding="cp1251").facts == FACTS


@pytest.mark.parametrize(
    ("column", "true_value", "false_value"),
    [("negated", "False", "True"), ("verdict", "yes", "no"), ("confidence", "0.9", "0")],
)
def test_false_rows_are_rejected_not_facts(tmp_path, column, true_value, false_value):
    path = tmp_path / "kb.csv"
    path.write_text(
        f"head,relation,tail,{column}\nA,r,B,{true_value}\nC,r,D,{false_value}\nA,r,E,{true_value}\n"
    )
    knowledge_base = read_knowledge_base(path)
    assert knowledge_base.facts == [("A", "r", "B"), ("A", "r", "E")]
    assert knowledge_base.rejected == [("C", "r", "D")]
    reviewed = read_knowledge_base(path, reviewed=[("C", "r", "D", True)])
    assert ("C", "r", "D") in reviewed.facts and not reviewed.rejected


def test_negated_row_is_never_extracted(company_data, get_triples, caplog):
    texts, facts = company_data
    rows = [(*fact, False) for fact in facts]
    rows += [("Globex", "acquired", "Helix", True), ("Omega", "acquired", "Zeta", True)]
    kb = pl.DataFrame(rows, ["head", "relation", "tail", "negated"], orient="row")
    extracted = get_triples(
        RelationExtractor(preset="fast").fit(texts, kb).extract(texts, min_score=0, include_known=True)
    )
    assert ("Everest", "acquired", "Fulcrum") in extracted and (
        "Globex",
        "acquired",
        "Helix",
    ) not in extracted
    assert "spreadsheet" not in caplog.text  # only a reviewer's rejections are expected in the corpus


@pytest.mark.parametrize(
    "content",
    [
        "Acme Ltd\tAcme\nNA\t007\n",
        "Names\n\nAlias;Entity\r\nAcme;Acme Ltd\r\n\r\n007;NA",
        "entity,alias,note\nAcme Ltd,Acme,x\nNA,007,y",
        "Acme\xa0Ltd,Acme\nNA,007\n",
        "synonym,name\nAcme,Acme Ltd\n007,NA",
    ],
)
def test_alias_file_layouts_give_same_aliases(tmp_path, content):
    (tmp_path / "aliases.csv").write_text(content)
    assert list_aliases(tmp_path / "aliases.csv") == ALIASES


@pytest.mark.parametrize(
    "source",
    [
        ALIASES,
        dict(ALIASES),
        {entity: [alias] for entity, alias in ALIASES},
        [{"alias": alias, "entity": entity} for entity, alias in ALIASES],
        pl.DataFrame(ALIASES, ["firm", "name"], orient="row"),
        pl.DataFrame({"entity": ["Acme Ltd", "NA"], "aliases": [["Acme"], ["007"]]}),
        pd.DataFrame([row[::-1] for row in ALIASES], columns=["alias", "entity"]),
    ],
)
def test_alias_objects_give_same_aliases(source):
    assert list_aliases(source) == ALIASES


def test_encoding_applies_to_aliases_and_verdicts(tmp_path):
    (tmp_path / "aliases.tsv").write_text("Moscow\tМосква\n", "cp1251")
    (tmp_path / "review.csv").write_text("head,relation,tail,verdict\nМосква,r,B,yes\n", "cp1251")
    files = {"aliases": tmp_path / "aliases.tsv", "reviewed": tmp_path / "review.csv"}
    with pytest.raises(InputError, match=r"line 1.*encoding"):
        read_knowledge_base(**files)
    assert ("Moscow", "Москва") in list_aliases(files["aliases"], encoding="cp1251")
    assert read_knowledge_base(**files, encoding="cp1251").facts[0][1:] == ("r", "B")


def test_verdict_file_overrides_knowledge_base(tmp_path):
    path = tmp_path / "review.csv"
    path.write_text("Head;Relation;Tail;Score;Verdict\n'=A;r;B;0,9;YES\nC;r;D;0,8;\nE;R;F;0,7; no \n")
    knowledge_base = read_knowledge_base([("E", "r", "F")], reviewed=path)
    assert (knowledge_base.facts, knowledge_base.rejected) == ([("=A", "r", "B")], [("E", "r", "F")])
    assert read_knowledge_base(reviewed=[path, ("=A", "r", "B", False)]).facts == []  # the last verdict holds
    path.write_text("head,relation,tail,verdict\nA,r,B,yes\nC,r,D,perhaps\n")
    with pytest.raises(InputError, match=r"line 3.*perhaps"):
        read_knowledge_base(reviewed=path)


def test_no_break_space_in_verdict_is_a_space():
    assert read_knowledge_base(reviewed=[("A", "born\xa0in", "B", "yes")]).facts == [("A", "born in", "B")]


def test_invalid_arguments_are_rejected():
    with pytest.raises(InputError, match="a row of head, relation, tail, verdict"):
        read_knowledge_base(reviewed=[("A", "r", "B")])
    with pytest.raises(InputError, match="Without 'kb', 'sheet' has no effect"):
        read_knowledge_base(sheet=2)
    with pytest.raises(InputError, match="Did you mean 'aliases'"):
        RelationExtractor().fit([], alias=[])
    with pytest.raises(InputError, match="Did you mean 'workers'"):
        RelationExtractor(worker=2)


@pytest.mark.parametrize(
    "rows",
    [
        [("UN", "United Nations"), ("Big Blue", "IBM"), ("WHO", "World Health Organization")],
        [("United Nations", "UN"), ("IBM", "Big Blue"), ("World Health Organization", "WHO")],
    ],
)
def test_alias_column_order_is_inferred_from_knowledge_base(rows):
    spellings = read_knowledge_base([("IBM", "supplies", "United Nations")], aliases=rows).spellings
    assert {(spelling.text, spelling.entity) for spelling in spellings if spelling.is_alias} == {
        ("UN", "United Nations"),
        ("Big Blue", "IBM"),
        ("WHO", "World Health Organization"),
    }


@pytest.mark.parametrize("kb", [None, [("D1", "treats", "D2")]])
def test_names_file_gives_labels_and_types_to_entities_without_facts(tmp_path, kb):
    path = tmp_path / "names.tsv"
    path.write_text("id\tname\ttype\nD1\tquinine\tChemical\nD2\tmalaria\tDisease\nD3\tgout\tDisease\n")
    knowledge_base = read_knowledge_base(kb, names=path)
    assert knowledge_base.types == {"D1": "Chemical", "D2": "Disease", "D3": "Disease"}
    assert [spelling[:2] for spelling in knowledge_base.spellings] == [
        ("gout", "D3"),
        ("malaria", "D2"),
        ("quinine", "D1"),
    ]
