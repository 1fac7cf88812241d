"""Run the examples and check their output. The tests of `audit`, `refine` and `decompose` run the rest."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def parse_cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("parse_cache")


@pytest.fixture
def run_example(capsys, monkeypatch, tmp_path, parse_cache_directory):
    """Return a function that runs an example in a temporary directory, and returns its standard output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELEXT_CACHE", str(parse_cache_directory))

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES_DIRECTORY / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def parse_mrr_values(output):
    return [float(value) for value in re.findall(r"MRR (\d\.\d+)", output)]


@pytest.mark.parametrize(
    ("name", "min_mrr"),  # Random ranking gives 0.02 on the sample, and 0.04 for the recommender.
    [
        ("drop_in.py", 0.05),
        ("own_decoder.py", 0.2),
        ("rgcn_link_prediction.py", 0.05),
        ("bipartite_recommender.py", 0.3),
        ("unseen_entities.py", 0.9),
    ],
)
def test_example_reaches_minimum_mrr(run_example, name, min_mrr):
    assert parse_mrr_values(run_example(name))[0] > min_mrr


def test_sampled_training_classifies_nodes(run_example):
    assert float(run_example("sampled_training.py").split()[1]) > 0.9


def test_recommendations_match_user_genres(run_example):
    output = run_example("recommend.py")
    assert int(output.partition("%")[0]) > 80 and "-[likes]->" in output


def test_extraction_skips_negated_relation(run_example):
    output = run_example("extract_relations.py")
    assert "Grace Hopper | born in | New York City" in output and "Hodgkin" not in output


@pytest.mark.slow
def test_demo_predicts_true_facts(run_example):
    expected_patterns = [
        "Bohr .* Denmark",
        "Proust .* France",
        "Hawking .* United Kingdom",
        "Levi .* Italy",
        "Feynman .* United States",
    ]
    predictions = run_example("demo.py").partition("\n4.")[2]
    assert sum(bool(re.search(pattern, predictions)) for pattern in expected_patterns) >= 4


@pytest.mark.slow
def test_drug_repurposing_outperforms_popularity(run_example, shared_data):
    directory = shared_data / "hetionet"
    output = run_example("drug_repurposing.py", directory / "edges-5k.sif.gz", directory / "nodes.tsv.gz")
    model_mrr, popularity_mrr = parse_mrr_values(output)
    assert model_mrr > 1.5 * popularity_mrr
    assert output.count("Compound::") == 10


@pytest.mark.slow
def test_exported_features_predict_author_areas(run_example, shared_data):
    directory = shared_data / "dblp"
    output = run_example("author_areas.py", directory / "triples.tsv.gz", directory / "labels.tsv.gz")
    assert float(re.search(r"Accuracy (\d\.\d+)", output)[1]) > 0.85


def test_node_embeddings_find_community_members(run_example):
    assert re.search("Node2Vec: .*(Combeferre|Courfeyrac|Feuilly|Bossuet)", run_example("node_embeddings.py"))
    assert ">Valjean<" in Path("Struc2Vec.svg").read_text()
