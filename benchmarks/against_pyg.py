"""Compare PyG's four KGE models with kge-pyg's on FB15k-237, in the same training loop."""

import itertools

import torch
import torch_geometric
from common import create_parser, print_row, read_graph, time_call

import kge_pyg.nn

HIDDEN_CHANNELS, BATCH_SIZE, STEP_COUNT = 50, 1000, 150


def train_model(model, triples):
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in itertools.islice(model.loader(*triples.T, batch_size=BATCH_SIZE, shuffle=True), STEP_COUNT):
        optimizer.zero_grad()
        model.loss(*batch).backward()
        optimizer.step()


parser = create_parser(__doc__)
parser.add_argument("--triples", type=int, default=4000, help="the number of test triples to rank")
arguments = parser.parse_args()
graph = read_graph(arguments, "fb15k-237")
test = graph.test[
    torch.randperm(len(graph.test), generator=torch.Generator().manual_seed(0))[: arguments.triples]
].T
print_row(
    "model", "loop, s", "PyG", "ratio", "test(), s", "PyG", "ratio", "max score difference", "MRR", "PyG"
)
for name in ("TransE", "DistMult", "ComplEx", "RotatE"):
    our_model, pyg_model = (
        getattr(package, name)(graph.num_entities, graph.num_relations, HIDDEN_CHANNELS)
        for package in (kge_pyg.nn, torch_geometric.nn)
    )
    for model in (our_model, pyg_model):  # The first calls load kernels.
        train_model(model, graph.train[:BATCH_SIZE])
        model.test(*test[:, :20], batch_size=20000, log=False)
    loop_seconds = [time_call(train_model, model, graph.train)[1] for model in (our_model, pyg_model)]
    our_model.load_state_dict(pyg_model.state_dict())
    metrics, test_seconds = zip(
        *(time_call(model.test, *test, batch_size=20000, log=False) for model in (our_model, pyg_model)),
        strict=True,
    )
    max_difference = (our_model(*test) - pyg_model(*test)).abs().max()
    timings = (f"{a:.2f} | {b:.2f} | {b / a:.1f}x" for a, b in (loop_seconds, test_seconds))
    print_row(name, *timings, f"{max_difference:.1e}", *(f"{mrr:.5f}" for _, mrr, _ in metrics))
