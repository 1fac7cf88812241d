"""A bipartite recommender as PyG users write it. Three marked lines add our decoder and evaluation."""

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch_geometric import seed_everything
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv, to_hetero

import kge_pyg.nn  # changed

seed_everything(0)
RATES = ("user", "rates", "movie")
data = HeteroData()
data["user"].x, data["movie"].x = torch.eye(200), torch.eye(100)
likes_genre = torch.arange(200)[:, None] % 10 == torch.arange(100) % 10  # Synthetic preferences.
data[RATES].edge_index = (likes_genre & (torch.rand(200, 100) < 0.7)).nonzero().T
splits = T.RandomLinkSplit(edge_types=RATES, rev_edge_types=("movie", "rev_rates", "user"))(
    T.ToUndirected()(data)
)
train_data = splits[0]


class Encoder(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1, self.conv2 = SAGEConv((-1, -1), channels), SAGEConv((-1, -1), channels)

    def forward(self, x, edge_index):
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)


encoder = to_hetero(Encoder(32), train_data.metadata())
decoder = kge_pyg.nn.DistMultDecoder(num_relations=1, hidden_channels=32)  # changed
encoder(train_data.x_dict, train_data.edge_index_dict)  # Initializes the lazy layers.
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)
for _ in range(40):
    optimizer.zero_grad()
    z = encoder(train_data.x_dict, train_data.edge_index_dict)
    logits = decoder((z["user"], z["movie"]), train_data[RATES].edge_label_index)
    F.binary_cross_entropy_with_logits(logits, train_data[RATES].edge_label).backward()
    optimizer.step()

metrics = kge_pyg.evaluate(z, splits, decoder=decoder)  # changed
print(f"MRR {metrics['mrr']:.3f}, recall@10 {metrics['recall@10']:.3f}, NDCG@10 {metrics['ndcg@10']:.3f}")
