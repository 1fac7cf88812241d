"""Which compounds might treat hypertension? Hetionet (Himmelstein et al. 2017), as it is published.

usage: drug_repurposing.py EDGES.sif.gz NODES.tsv.gz

The same from the command line:

    kge-pyg train EDGES.sif.gz --names NODES.tsv.gz --target CtD --out model
    kge-pyg evaluate model --head-candidates Compound --tail-candidates Disease --baseline
    kge-pyg predict model --relation CtD --tail hypertension
"""

import sys

from kge_pyg import KnowledgeGraph, evaluate, fit

if len(sys.argv) != 3:
    sys.exit(__doc__)
graph = KnowledgeGraph.read(sys.argv[1], names=sys.argv[2], target="CtD")  # compound treats disease
model = fit(graph, preset="fast")

metrics = evaluate(model, head_candidates="Compound", tail_candidates="Disease", baseline=True)
for name, scores in (("Model", metrics), ("Popularity", metrics["popularity"])):
    low, high = scores["mrr_interval"]
    print(f"{name}: MRR {scores['mrr']:.3f} ({low:.3f} to {high:.3f}) on {scores['triples']} held-out facts")
print(model.predict(relation="CtD", tail="hypertension").select("head", "head_label", "score"))
