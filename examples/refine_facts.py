"""Clean a few synthetic extractions against a small ontology and one known fact."""

from kge_pyg import refine

CANDIDATES = [
    ("Marie Curie", "born in", "Warsaw", 0.9),
    ("Marie Curie", "born in", "Paris", 0.25),
    ("Marie Curie", "spouse", "Pierre Curie", 0.8),
    ("Warsaw", "spouse", "Pierre Curie", 0.6),
    ("Maria Skłodowska", "same as", "Marie Curie", 0.95),
]
KNOWN = [("Warsaw", "type", "City")]
ONTOLOGY = [
    ("born in", "functional"),
    ("born in", "range", "City"),
    ("spouse", "symmetric"),
    ("spouse", "domain", "Person"),
    ("Person", "exclusive", "City"),
]

for fact in refine(CANDIDATES, known=KNOWN, ontology=ONTOLOGY, min_score=0).iter_rows(named=True):
    provenance = "derived" if fact["input_score"] is None else f"from {fact['input_score']:.2f}"
    print(f"{fact['score']:.2f} ({provenance}) {fact['head']} {fact['relation']} {fact['tail']}")
    for rule in fact["rules"]:
        print(f"    {rule}")
