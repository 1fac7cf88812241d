import pandas as pd
import polars as pl
import pytest

from kge_pyg.data import KnowledgeGraph
from kge_pyg.errors import InputError

FACTS = [("007", "knows", "NA"), ("7", "knows", "nan")]
CHAIN_ROWS = "".join(f"Q{number},P1,Q{number + 1}\n" for number in range(30))

TABLES = {
    "no header": "007,knows,NA\n7,knows,nan\n7,knows,nan\n",
    "any order and case": "OBJECT,Subject,predicate\nNA,007,knows\nnan,7,knows\n",
    "type for relation": "source,target,type\n007,NA,knows\n7,nan,knows\n",
    "source as provenance": "source,subject,relation,object\nweb,007,knows,NA\nweb,7,knows,nan\n",
    "one unknown word": "from,to,how\n007,NA,knows\n7,nan,knows\n",
    "unusual words": "person,relation,friend\n007,knows,NA\n7,knows,nan\n",
    "words for things": "Drug,Effect,Disease\n007,knows,NA\n7,knows,nan\n",
    "pandas index": ",head,relation,tail\n0,007,knows,NA\n5,7,knows,nan\n",
    "pandas index and unusual words": ",who,how,whom\n0,007,knows,NA\n1,7,knows,nan\n",
    "index with no header": "0,007,knows,NA\n1,7,knows,nan\n",
    "row names from R": '"head","relation","tail"\n"1","007","knows","NA"\n"2","7","knows","nan"\n',
    "empty column": "007,,knows,NA\n7,,knows,nan\n",
    "gephi": "Source,Target,Type,Id,Label\n007,NA,Directed,0,knows\n7,nan,Directed,1,knows\n",
    "neo4j import": ":START_ID,:END_ID,:TYPE\n007,NA,knows\n7,nan,knows\n",
}


@pytest.mark.parametrize("content", TABLES.values(), ids=TABLES)
def test_infers_columns(read_graph, content):
    assert read_graph(content).to_frame().rows() == FACTS


@pytest.mark.parametrize(
    "content",
    [
        "e1,r,e2\ne3,r,e4\n",
        "head0,rel0,tail0\nhead1,rel1,tail1\n",
        "Amazon,type,Target\nApple,type,Firm\n",
        "dog,type,animal\ncat,eats,fish\n",
        "x,likes,z\na,knows,b\n",
        "Paris,in,France\n" + CHAIN_ROWS,
        "a,r_inverse,b\nb,r,a\n",
    ],
)
def test_keeps_first_fact_that_resembles_header(read_graph, content):
    assert len(read_graph(content).train) == content.count("\n")


def test_refuses_ambiguous_header(read_graph):
    content = "wer,was,wen\n" + CHAIN_ROWS
    with pytest.raises(InputError, match=r"line 1: .* may be a header.*header=False"):
        read_graph(content)
    assert len(read_graph(content, header=True).train) == 30
    assert len(read_graph(content, header=False).train) == 31


@pytest.mark.parametrize(
    "columns",
    [
        "c,b,a",
        "C, B, A",
        "3,2,1",
        [3, "b", 1],
        "tail=a,head=c,relation=b",
        {"head": "c", "relation": "b", "tail": "a"},
    ],
)
def test_selects_columns_by_name_number_or_role(read_graph, columns):
    header = True if columns in ("3,2,1", [3, "b", 1]) else None
    assert (
        read_graph("a,b,c,d\nNA,knows,007,u\nnan,knows,7,v\n", columns=columns, header=header)
        .to_frame()
        .rows()
        == FACTS
    )


def test_accepts_roles_in_file_order(read_graph):
    assert read_graph("007,NA,knows\n7,nan,knows\n", columns="head,tail,relation").to_frame().rows() == FACTS


def test_detects_header_above_numeric_ids(read_graph):
    assert read_graph("Drug code,Link,Illness code\n1,r,2\n").to_frame().rows() == [("1", "r", "2")]
    assert read_graph("Boss,Staff\n1,2\n", columns="1,2").to_frame().rows() == [("1", "linked_to", "2")]


def test_reads_two_columns_only_with_explicit_selection(read_graph):
    with pytest.raises(InputError, match="columns='1,2'"):
        read_graph("a b\nb c\n")
    assert read_graph("a b\nb c\n", columns="1,2").to_frame().rows() == [
        ("a", "linked_to", "b"),
        ("b", "linked_to", "c"),
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,r,b\nc,r\nd,r,e\n", {}, r"facts\.csv, line 2: 'c \| r' has no tail"),
        ("a,r\nc,r,d\nd,r,e\n", {}, "line 1: .* has no tail"),
        ("a,r,b\n ,r,e\n", {}, "line 2: .* has no head"),
        ("head,relation,tail\n", {}, "has no facts"),
        ("a,r,b,web\nb,r,c,book\n", {}, "Cannot infer which columns"),
        ("".join(f"e{n},e{n + 1},r\n" for n in range(30)), {}, "perhaps columns='1,3,2'"),
        (
            "head,relation,tail\na,r,b\n",
            {"columns": "head,verb,tail"},
            "Its columns are: head, relation, tail",
        ),
        ("a,r,b\n", {"columns": "0,1,2"}, "no column '0'"),
        ("a,r,b\n", {"columns": "1,1,2"}, "a column each"),
        ("a,r,b\n", {"columns": "colour=1"}, "Unknown column role"),
        ("a,r,b,0.5\nb,r,c,1\nc,r,d,some\n", {}, "line 3: 'some' in column 4 is not a finite number"),
        ("head,relation,tail,weight\na,r,b,inf\nb,r,c,1\n", {}, "line 2: 'inf'"),
        ("a;r;b;1,234\nb;r;c;5\n", {}, "thousands or decimals"),
        ("a;r;b;0,5\nb;r;c;0.5\nc;r;d;1.500\n", {}, "line 3: .* thousands or decimals"),
        ("a;r;b;0.5\nb;r;c;1,23.5\nc;r;d;1\n", {}, "line 2: '1,23.5'"),
        ("id,name,type\n1,Aspirin,drug\n", {}, "seems to hold names.*'names'"),
        ("id,label,type\n1,Aspirin,drug\n", {}, "seems to hold names"),
        ("From,To\na,b\n", {}, "no column for the relation.*columns='From,To'"),
        ("a,b,0.5\nb,c,1\nc,a,2\n", {}, "columns='head=1,tail=2,weight=3'"),
    ],
)
def test_refuses_invalid_table(read_graph, content, options, message):
    with pytest.raises(InputError, match=message):
        read_graph(content, **options)


@pytest.mark.parametrize(
    "content",
    [
        "1,r,b,0.25\n2,r,c,1\n3,r,d,0.5\n",
        "head;Confidence;relation;tail\n1;0,25;r;b\n2;1;r;c\n3;0,5;r;d\n3;0,125;r;d\n",
        "head,relation,tail,weight\n1,r,b,25%\n2,r,c,100%\n3,r,d,50 %\n",
    ],
)
def test_parses_weights(read_graph, content):
    assert read_graph(content).weights().tolist() == [0.25, 1.0, 0.5]


@pytest.mark.parametrize(
    "cells", [("2,680.5", "1,500"), ("2.680,5", "1.500"), ("2\u00a0680,5", "1 500"), ("2'680.5", "1.5e3")]
)
def test_infers_thousands_separator(read_graph, cells):
    assert read_graph("a;r;b;{}\nb;r;c;{}\n".format(*cells)).weights().tolist() == [2680.5, 1500]


def test_reads_selected_weighted_edges(read_graph):
    graph = read_graph("a,b,0.5\nb,a,2\n", columns="head=1,tail=2,weight=3")
    assert (graph.relations.names, graph.weights().tolist()) == (["linked_to"], [0.5, 2])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("#N/A", "'#N/A', look like a spreadsheet's errors"),
        ("1.23457E+11", "'1.23457E+11', look like"),
        ("12.0", "'12' is like '12.0'"),
        ("o'neil", 'is like "o\'neil"'),
        ("O’Neil", "is like 'O’Neil'"),
    ],
)
def test_logs_suspicious_names(read_graph, caplog, name, message):
    assert name in read_graph(f"12,r,O'Neil\n12,r,{name}\n").entities.names
    assert message in caplog.text


def test_ignores_non_numeric_confidence(read_graph):
    assert read_graph("head,relation,tail,confidence\na,r,b,high\n").weights() is None


def test_merges_only_invisible_differences(read_graph):
    graph = read_graph("Bjo\u0308rk,r,New\u00a0York\nBj\u00f6rk,r,New York\nbj\u00f6rk,r,Zoe\u0308\n")
    assert graph.entities.names == ["Bj\u00f6rk", "New York", "Zoe\u0308", "bj\u00f6rk"]
    assert graph.entities.index("Zo\u00eb") == 2


def test_reads_rows_and_data_frames():
    columns = {"object": ["NA", "nan"], "subject": ["007", 7], "predicate": "knows"}
    graphs = [
        KnowledgeGraph.from_rows(iter([("007", "knows", "NA"), [7, "knows", "nan"]])),
        KnowledgeGraph.from_rows(
            [dict(zip(("head", "relation", "tail"), fact, strict=True)) for fact in FACTS]
        ),
        KnowledgeGraph.from_frame(pd.DataFrame(columns)),
        KnowledgeGraph.from_frame(pd.DataFrame(FACTS)),
        KnowledgeGraph.from_frame(pl.DataFrame(FACTS, orient="row")),
    ]
    assert [graph.to_frame().rows() for graph in graphs] == [FACTS] * 5
    assert KnowledgeGraph.from_rows([("a", "r", "b", 0.5)]).weights().tolist() == [0.5]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no facts"),
        ([("a", "r", "b"), ("a", "r")], "row 2"),
        (["abc"], "row 1"),
        ([("a", "r", None)], "no tail"),
        ([("a", "r", "b"), ("a", pd.NA, "c")], "row 2: .* has no relation"),
    ],
)
def test_refuses_invalid_rows(rows, message):
    with pytest.raises(InputError, match=message):
        KnowledgeGraph.from_rows(rows)


def test_refuses_missing_value_in_pandas_frame():
    with pytest.raises(InputError, match=r"row 2: .* has no tail"):
        KnowledgeGraph.from_frame(pd.DataFrame({"head": ["a", "b"], "relation": "r", "tail": ["b", None]}))
