import numpy as np
import polars as pl
import pytest

from kge_pyg.data.readers import interning


@pytest.mark.parametrize("collide", [False, True])
def test_interns_strings_despite_hash_collisions(monkeypatch, collide):
    monkeypatch.setattr(interning, "_CHUNK_SIZE", 999)
    if collide:
        original_hash = pl.Series.hash
        monkeypatch.setattr(
            pl.Series, "hash", lambda cells, seed: original_hash(cells, seed) % (7 if seed == 1 else 2**62)
        )
    cells = pl.Series(np.random.default_rng(0).integers(3000, size=10_000)).cast(pl.String)
    strings, indices = interning.intern_strings(cells)
    assert strings.gather(indices).equals(cells)
    assert len(strings) == len(set(cells))
