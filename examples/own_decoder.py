"""Define a custom decoder, then check, train, save, load and evaluate it."""

import tempfile

from kge_pyg import evaluate, fit, load
from kge_pyg.nn import DistanceDecoder, check_decoder
from relext.sample import FACTS


class MuREDecoder(DistanceDecoder, name="mure"):
    """Scale the head, then translate it: score = -norm(h * (1 + scale) + translation - t)."""

    def __init__(self, num_relations, hidden_channels, **options):
        super().__init__(num_relations, hidden_channels, relation_channels=2 * hidden_channels, **options)

    def query(self, head, rel):
        scale, translation = rel.chunk(2, dim=-1)
        return head * (1 + scale) + translation


check_decoder(MuREDecoder)
with tempfile.TemporaryDirectory() as directory:
    fit(FACTS, "mure", preset="fast").save(directory)
    model = load(directory)
print(f"Filtered MRR {evaluate(model)['mrr']:.3f}")
print(model.predict(head="Niels Bohr", relation="citizen of", top=3))
