"""Predict DBLP authors' research areas from the exported vectors of a link predictor.

    python examples/author_areas.py triples.tsv.gz labels.tsv.gz

The triples say who wrote each paper and where it appeared. The labels are rows of author and area.
"""

import sys

import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from kge_pyg import EntityFeatures, KnowledgeGraph, export, fit

triples_path, labels_path = sys.argv[1:]
model = fit(KnowledgeGraph.read(triples_path, holdout=0), "transe", dim=32, epochs=20)
export(model, "vectors.parquet")

authors = pl.read_csv(labels_path, separator="\t", has_header=False, new_columns=["author", "area"])
train, test = train_test_split(authors, test_size=0.2, random_state=0)
pipeline = make_pipeline(EntityFeatures("vectors.parquet"), Normalizer(), LogisticRegression(max_iter=500))
search = GridSearchCV(pipeline, {"logisticregression__alpha": [1, 0.1]}, cv=3)
search.fit(train.select("author"), train["area"])
accuracy, majority_class = search.score(test.select("author"), test["area"]), test["area"].mode()[0]
print(f"Accuracy {accuracy:.3f}; the majority class gets {(test['area'] == majority_class).mean():.3f}")
