"""The preset `best` through the public interface: storage, the spaCy component and other processes."""

import pickle
import subprocess
import sys
from itertools import product

import pytest
import spacy
from polars.testing import assert_frame_equal

from relext import RelationExtractor

TEXTS = ["Initech bought Juno.", "Initech sued Kestrel."]
# In a new process, with torch's thread pool started before the fork.
SCRIPT = """
import multiprocessing, sys, spacy, torch
multiprocessing.set_start_method("fork")
torch.set_num_threads(2)
torch.ones(999, 999).exp().sum()
nlp = spacy.load("en_core_web_sm")
nlp.add_pipe("relext", config={"model": sys.argv[1]})
for doc in nlp.pipe(sys.argv[2:], n_process=2, batch_size=1):
    print([fact["relation"] for fact in doc._.relations])
"""


@pytest.fixture(scope="module")
def best_extractor():
    names = [a + b for a, b in product(["Nor", "Val", "Tri", "Kel"], ["dex", "tron", "mark", "vix", "corp"])]
    pairs = [(name, names[(index + step) % 20]) for step in range(1, 5) for index, name in enumerate(names)]
    texts = [f"{a} {'bought' if index < 48 else 'sued'} {b}." for index, (a, b) in enumerate(pairs)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("relext.document_model.trainer._MAX_EPOCHS", 1)
        patch.setattr("relext.document_model.trainer._BATCH_SIZE", 8)
        patch.setattr("relext.training._SMALL_FOLD_COUNT", 2)
        extractor = RelationExtractor(preset="best", workers=1, cache=False)
        return extractor.fit(texts, [(a, "acquired", b) for a, b in pairs[:48]])


@pytest.fixture(scope="module")
def best_directory(best_extractor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("best") / "model"
    best_extractor.save(directory)
    return directory


def test_saved_pickled_and_component_extractors_give_the_same_scores(best_extractor, best_directory):
    assert len(best_extractor._trained_model.document_model.networks) == 2
    expected = best_extractor.extract(TEXTS)
    assert expected.select("head", "relation", "tail").rows() == [("Initech", "acquired", "Juno")]
    nlp = spacy.load("en_core_web_sm")
    component = nlp.add_pipe("relext", config={"model": str(best_directory)})
    assert [fact["score"] for fact in nlp(TEXTS[0])._.relations] == pytest.approx(list(expected["score"]))
    assert_frame_equal(pickle.loads(pickle.dumps(component.extractor)).extract(TEXTS), expected)


@pytest.mark.slow
def test_forked_component_extracts_facts(best_directory):
    stdout = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, best_directory, *TEXTS], text=True, timeout=600
    )
    assert stdout.splitlines() == ["['acquired']", "[]"]


@pytest.mark.slow
def test_dask_worker_process_gives_the_same_facts(best_extractor, best_directory, tmp_path):
    distributed = pytest.importorskip("distributed")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, local_directory=tmp_path, memory_limit=0, **addresses
    ) as cluster:
        extractor = RelationExtractor.load(best_directory, dask=cluster.scheduler_address)
        assert_frame_equal(extractor.extract(TEXTS), best_extractor.extract(TEXTS))
