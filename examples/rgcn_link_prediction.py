"""An RGCN link predictor as PyG users write it. Three marked lines add our decoder and evaluation."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GAE, RGCNConv

import kge_pyg.nn  # changed
from relext.sample import FACTS

data = kge_pyg.KnowledgeGraph.read(FACTS).to_data()
edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], dim=1)
edge_type = torch.cat([data.edge_type, data.edge_type + data.num_relations])


class Encoder(torch.nn.Module):
    def __init__(self, num_nodes, channels, num_relations):
        super().__init__()
        self.node_emb = torch.nn.Parameter(torch.randn(num_nodes, channels) * 0.3)
        self.conv = RGCNConv(channels, channels, num_relations)

    def forward(self, edge_index, edge_type):
        return self.conv(F.dropout(self.node_emb, 0.3, self.training), edge_index, edge_type)


torch.manual_seed(0)
encoder = Encoder(data.num_nodes, 32, 2 * data.num_relations)
model = GAE(encoder, kge_pyg.nn.ComplExDecoder(data.num_relations, 32))  # changed
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(150):
    optimizer.zero_grad()
    z = model.encode(edge_index, edge_type)
    corrupted = torch.where(
        torch.rand(data.edge_index.shape) < 0.5,
        data.edge_index,
        torch.randint_like(data.edge_index, data.num_nodes),
    )
    pos_score, neg_score = (model.decode(z, edges, data.edge_type) for edges in (data.edge_index, corrupted))
    loss = F.softplus(-pos_score).mean() + F.softplus(neg_score).mean()
    (loss + 0.01 * (z.pow(2).mean() + model.decoder.rel_emb.pow(2).mean())).backward()
    optimizer.step()

z = model.eval().encode(edge_index, edge_type)
metrics = kge_pyg.evaluate(z, data, decoder=model.decoder)  # changed
print(f"Filtered MRR {metrics['mrr']:.3f} on {metrics['triples']} triples")
