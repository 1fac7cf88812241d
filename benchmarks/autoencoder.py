"""Link prediction on Cora with each decoder under PyG's GAE, beside PyG's inner product."""

import statistics

import torch
from common import SCORERS, create_parser, print_row
from torch_geometric import seed_everything
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, GCN, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit

from kge_pyg.nn import DECODERS

OUT_CHANNELS, EPOCH_COUNT = 16, 100


def measure_auc(data, decoder_name, seed):
    """Return the validation and test AUC after the last epoch."""
    seed_everything(seed)
    split = RandomLinkSplit(
        0.05, 0.1, is_undirected=True, split_labels=True, add_negative_train_samples=False
    )
    train, *held_out = split(data)
    encoder = GCN(data.num_features, 32, 2, OUT_CHANNELS)
    decoder = DECODERS[decoder_name](1, OUT_CHANNELS) if decoder_name in DECODERS else InnerProductDecoder()
    model = GAE(encoder, decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(EPOCH_COUNT):
        optimizer.zero_grad()
        model.recon_loss(model.encode(train.x, train.edge_index), train.pos_edge_label_index).backward()
        optimizer.step()
    with torch.no_grad():
        z = model.eval().encode(train.x, train.edge_index)
        return [model.test(z, part.pos_edge_label_index, part.neg_edge_label_index)[0] for part in held_out]


if __name__ == "__main__":
    parser = create_parser(__doc__, require_data=True)
    parser.add_argument("--seeds", type=int, default=5, help="the number of splits and initializations")
    arguments = parser.parse_args()
    cora = Planetoid(arguments.data / "cora", "Cora")[0]
    cora.x = cora.x.to_sparse_csr()  # The first layer is then faster.
    print_row("decoder", "validation AUC", "test AUC")
    for name in ("inner product", *SCORERS):
        results = [measure_auc(cora, name, seed) for seed in range(arguments.seeds)]
        print_row(name, *(f"{statistics.mean(values):.3f}" for values in zip(*results, strict=True)))
