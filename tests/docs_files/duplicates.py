"""The files of docs/duplicates.md: two small graphs that spell companies in several ways."""

from pathlib import Path

Path("facts.tsv").write_text(
    "head\trelation\ttail\tconfidence\n"
    "Ann\tworks for\tAcme Inc.\t0.9\nAnn\tworks for\tACME\t0.6\nBo\tworks for\tApex\t0.8\n"
)
Path("registry.tsv").write_text("Apex Ltd\tbased in\tOslo\nBorealis AG\tbased in\tVienna\n")
