"""Train on some families, then answer queries about other families, whose entities are all unseen."""

import random

from kge_pyg import KnowledgeGraph, evaluate, fit


def generate_families(surname, family_count):
    """Return a synthetic graph in which a third of the grandparent triples are held out."""
    rows = []
    for family in range(family_count):
        child, parent, grandparent, friend = (f"{surname} {family}{letter}" for letter in "abcd")
        rows += [
            (child, "parent", parent),
            (parent, "parent", grandparent),
            (child, "grandparent", grandparent),
        ]
        rows += [(friend, "knows", random.choice([child, parent])), (friend, "knows", f"{surname} 0a")]
    return KnowledgeGraph.from_rows(rows, target="grandparent", holdout=0.33)


random.seed(0)
model = fit(generate_families("Smith", 60), encoder="path", inductive=True, preset="fast")
unseen = generate_families("Okafor", 40)
print(f"MRR {evaluate(model, unseen)['mrr']:.3f} on unseen people")
head, relation, _ = unseen.to_frame(unseen.test).row(0)
answers = model.on(unseen).predict(head, relation, top=1, include_known=True, explain=True)
print(answers.row(0, named=True))
