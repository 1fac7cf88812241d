import json
import tarfile
from functools import cache
from pathlib import Path

import pytest
import spacy
from spacy.tokens import Doc

from kge_pyg.cli.console import run_app
from relext import RelationExtractor
from relext.cli import app
from relext.matrix.pairs import find_pairs
from relext.options import DEFAULT_PIPELINE
from relext.parsing import batches
from relext.parsing.document import Parse
from relext.parsing.pipeline import parse_texts
from relext.readers.knowledge_base import read_knowledge_base

POS_BY_TAG = {
    "NNP": "PROPN",
    "NN": "NOUN",
    "VB": "VERB",
    "MD": "AUX",
    "IN": "ADP",
    "PRP": "PRON",
    "RB": "ADV",
}


@pytest.fixture(scope="package", autouse=True)
def isolated_cache(tmp_path_factory):
    """One parse cache for all tests of the package, so that they share their parses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELEXT_CACHE", str(tmp_path_factory.getbasetemp() / "parse_cache"))
        yield


@pytest.fixture
def parsed_texts(monkeypatch, tmp_path):
    """The texts that this process parses, with an empty cache in `tmp_path / "cache"`."""
    monkeypatch.setenv("RELEXT_CACHE", str(tmp_path / "cache"))
    recorded = []
    monkeypatch.setattr(
        batches, "parse_texts", lambda name, texts: recorded.extend(texts) or parse_texts(name, texts)
    )
    return recorded


@pytest.fixture(scope="session")
def build_doc():
    """Builds a `Doc` from tokens written `word/tag/label/head`, with `/lemma` where that differs."""
    vocab = spacy.blank("en").vocab

    def build_doc(tokens):
        words, tags, deps, heads, lemmas = zip(*((t.split("/") * 2)[:5] for t in tokens.split()), strict=True)
        pos = [POS_BY_TAG.get(tag) or POS_BY_TAG.get(tag[:2], "X") for tag in tags]
        annotations = {"tags": tags, "pos": pos, "deps": deps, "heads": map(int, heads), "lemmas": lemmas}
        return Doc(vocab, words=list(words), **{name: list(values) for name, values in annotations.items()})

    return build_doc


@pytest.fixture(scope="session")
def analyze_document():
    """Returns the entities and pairs of a text or a `Doc`. `entities` are declared names without facts."""

    @cache
    def declare_entities(entities):
        return read_knowledge_base(aliases={name: name for name in entities})

    def analyze_document(text, kb=None, *, entities=(), **options):
        if isinstance(text, str):
            parse = Parse.from_bytes(text, parse_texts(DEFAULT_PIPELINE, [text])[0])
        else:
            parse = Parse.from_doc(text)
        knowledge_base = read_knowledge_base(kb, **options) if kb else declare_entities(tuple(entities))
        return find_pairs("", parse, knowledge_base)

    return analyze_document


@pytest.fixture(scope="session")
def company_data():
    """Texts and facts. The last acquisition and the last headquarters are not in the knowledge base."""
    purchases = [("Acme", "Borealis"), ("Cortex", "Dynamo"), ("Everest", "Fulcrum"), ("Globex", "Helix")]
    offices = [("Acme", "Leeds"), ("Cortex", "Paris"), ("Everest", "Berlin"), ("Globex", "Madrid")]
    texts = [f"{buyer} bought {firm}." for buyer, firm in purchases]
    texts += [f"{firm} is based in {city}." for firm, city in offices]
    texts += ["Acme sued Dynamo.", "Cortex works with Helix."]
    facts = [(buyer, "acquired", firm) for buyer, firm in purchases[:-1]]
    facts += [(firm, "headquarters", city) for firm, city in offices[:-1]]
    return texts, facts


@pytest.fixture(scope="session")
def extractor(company_data):
    return RelationExtractor(preset="fast", workers=1, cache=False).fit(*company_data)


@pytest.fixture(scope="session")
def entailment_extractor(company_data):
    return RelationExtractor(workers=1, cache=False).fit(*company_data)


@pytest.fixture(scope="session")
def model_directory(extractor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("companies") / "model"
    extractor.save(directory)
    return directory


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """The stored extractors of every format."""
    directory = tmp_path_factory.mktemp("stored")
    for path in Path(__file__).with_name("stored").glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory)
    return directory


@pytest.fixture(scope="session")
def get_triples():
    return lambda facts: set(facts.select("head", "relation", "tail").rows())


@pytest.fixture
def run_command(capsys):
    """Runs `relext ... --json`. Returns the parsed output, or standard error if the command fails."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_app(app, [*map(str, arguments), "--json"])
        stdout, stderr = capsys.readouterr()
        return stderr if exit_info.value.code else json.loads(stdout)

    return run_command
