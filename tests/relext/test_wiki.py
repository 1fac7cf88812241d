import gzip
import json
import subprocess
import sys
from itertools import islice

import pytest

from relext import Corpus, RelationExtractor


@pytest.mark.slow
def test_wiki_subset_reaches_minimum_f1(shared_data, tmp_path):
    wiki = shared_data / "wiki"

    def read_first_documents(name, count):
        return {document.id: document.text for document in islice(Corpus(wiki / name), count)}

    extractor = RelationExtractor(preset="fast", workers=1)
    extractor.fit(
        read_first_documents("train.jsonl.gz", 500), wiki / "kb.tsv.gz", aliases=wiki / "aliases.tsv.gz"
    )
    extractor.extract(read_first_documents("dev.jsonl.gz", 100), out=tmp_path / "facts.jsonl", min_score=0.05)
    gold = gzip.decompress((wiki / "dev.gold.jsonl.gz").read_bytes()).splitlines()[:100]
    (tmp_path / "gold.jsonl").write_bytes(b"\n".join(gold))
    scorer = shared_data.parent / "tools" / "score_facts.py"
    command = [sys.executable, scorer, tmp_path / "facts.jsonl", tmp_path / "gold.jsonl", wiki / "kb.tsv.gz"]
    assert json.loads(subprocess.check_output(command))["best_f1"] > 0.22
