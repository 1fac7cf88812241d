import shutil
import subprocess
import sys

import spacy
from spacy.tokens import DocBin

# In a new process, with no import of relext, and with torch's thread pool started before the fork.
SCRIPT = """
import multiprocessing, sys, spacy, torch
multiprocessing.set_start_method("fork")
torch.set_num_threads(2)
torch.ones(999, 999).exp().sum()
nlp = spacy.load(sys.argv[1])
for doc in nlp.pipe(["Initech bought Juno.", "", "Helix is based in Leeds."], n_process=2, batch_size=1):
    print([fact["relation"] for fact in doc._.relations])
"""


def test_component_supports_docbin_to_disk_and_n_process(model_directory, tmp_path):
    model = shutil.copytree(model_directory, tmp_path / "model")
    nlp = spacy.load("en_core_web_sm")
    nlp.add_pipe("relext", config={"model": str(model)})
    stored = DocBin(store_user_data=True, docs=[nlp("Then Initech bought Juno.")]).to_bytes()
    (doc,) = DocBin().from_bytes(stored).get_docs(nlp.vocab)
    (fact,) = doc._.relations
    assert (fact["head"], fact["relation"], fact["tail"]) == ("Initech", "acquired", "Juno")
    assert doc.char_span(*fact["evidence"][0]["tail_span"]).text == "Juno"

    nlp.to_disk(tmp_path / "pipeline")
    shutil.rmtree(model)
    stdout = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "pipeline"], text=True)
    assert stdout.splitlines() == ["['acquired']", "[]", "['headquarters']"]
