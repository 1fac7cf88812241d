"""A directory of text files and a table of facts, from a part of the packaged sample."""

import shutil
from itertools import islice
from pathlib import Path

from relext import Corpus, sample

Path("documents").mkdir()
for document in islice(Corpus(sample.TEXTS), 40):
    Path("documents", f"{document.id}.txt").write_text(document.text, encoding="utf-8")
shutil.copy(sample.FACTS, "known.tsv")
