"""A small regular graph, and triples that it lacks."""

from pathlib import Path

for name, shift in (("facts.csv", 0), ("false.csv", 1)):
    rows = [f"e{i % 22},r{(i + shift) % 2},e{i % 19}" for i in range(200)]
    Path(name).write_text("\n".join(["head,relation,tail", *rows]))
