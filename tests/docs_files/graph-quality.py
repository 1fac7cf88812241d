"""A small graph, claims to check against it, and facts in the output format of an extractor."""

from pathlib import Path

import polars as pl

facts = [f"p{n}\tspouse\tp{n ^ 1}" for n in range(8)] + [f"p{n}\tborn in\tcity{n // 4}" for n in range(8)]
Path("facts.tsv").write_text("\n".join(facts))
Path("known.tsv").write_text("\n".join(facts))
Path("claims.tsv").write_text("p0\tspouse\tp1\np0\tborn in\tcity1\n")
ring = (f"e{n}\tstep {step}\te{(n + step) % 20}" for n in range(20) for step in (1, 3, 4))
Path("graph.tsv").write_text("\n".join(ring))

extracted = [
    (f"q{n}", "spouse", f"r{n}", 0.9, [{"doc": f"d{n}", "pattern": "X married Y"}]) for n in range(8)
]
columns = ["head", "relation", "tail", "score", "evidence"]
pl.DataFrame(extracted, columns, orient="row").write_ndjson("extracted.jsonl")
