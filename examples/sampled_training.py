"""Node classification on sampled neighborhoods, with PyG's NeighborLoader and no pyg-lib."""

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

from kge_pyg.data import NeighborSampler
from kge_pyg.nn import SAGEEncoder

seed_everything(0)
# A synthetic graph, in which only the type of a node's incoming edges determines its class.
y, edge_index = torch.randint(3, (2000,)), torch.randint(2000, (2, 20_000))
data = Data(x=torch.ones(2000, 4), y=y, edge_index=edge_index, edge_type=y[edge_index[1]])

sampler = NeighborSampler(data, [5, 5])
loader = NeighborLoader(
    data, [5, 5], torch.arange(1000), neighbor_sampler=sampler, batch_size=100, shuffle=True
)
model = SAGEEncoder(4, 32, num_layers=2, out_channels=3, num_relations=3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(5):
    for batch in loader:
        optimizer.zero_grad()
        logits = model(batch.x, batch.edge_index, batch.edge_type)[: batch.batch_size]
        F.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
        optimizer.step()

predictions = model(data.x, data.edge_index, data.edge_type).argmax(dim=1)
print(f"accuracy {(predictions == y)[1000:].float().mean():.3f}")
