import numpy as np
import polars as pl
import pytest

from kge_pyg import KnowledgeGraph, fit

CATEGORIES = {
    "bird": "robin sparrow eagle falcon owl pigeon parrot crow swan heron finch gull hawk stork raven",
    "fruit": "apple pear plum cherry mango peach banana grape lemon melon apricot fig lime papaya guava",
    "tool": "hammer wrench pliers chisel saw drill shovel axe rake clamp mallet trowel spade hoe crowbar",
    "vehicle": "car truck bus van tram taxi scooter bicycle tractor jeep sedan train wagon coach moped lorry",
    "garment": "shirt coat skirt dress jacket scarf sock glove sweater blouse vest jeans robe gown hat tie",
    "instrument": "piano violin flute cello guitar harp oboe drum trumpet tuba banjo viola lute bugle",
    "metal": "iron copper zinc gold silver tin nickel cobalt steel bronze brass titanium chrome pewter",
}


@pytest.fixture(scope="session")
def catalog():
    """Items with opaque ids. Only the meaning of its label tells an item's category; its shops are random."""
    rng, facts, names = np.random.default_rng(0), [], []
    for number, (category, words) in enumerate(CATEGORIES.items()):
        names.append((f"C{number}", category, None))
        for index, word in enumerate(words.split()):
            item = f"Q{number}{index:02}"
            names.append((item, word, "in stock" if index % 2 else None))
            facts.append((item, "category", f"C{number}"))
            facts += [(item, "sold by", f"S{shop}") for shop in rng.choice(12, 2, replace=False)]
    frame = pl.DataFrame(names, schema=["id", "name", "description"], orient="row")
    return KnowledgeGraph.from_rows(facts, names=[frame], target="category", holdout=0.4)


@pytest.fixture(scope="session")
def text_model(catalog):
    return fit(catalog, text=True, preset="fast", dim=8, epochs=20)
