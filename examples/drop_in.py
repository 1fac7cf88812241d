"""A script written for PyG's TransE, in which only the import has changed."""

import torch

from kge_pyg import KnowledgeGraph
from kge_pyg.nn import TransE  # was: from torch_geometric.nn import TransE
from relext.sample import FACTS

graph = KnowledgeGraph.read(FACTS)
train_data, test_data = graph.to_data("train"), graph.to_data("test")

torch.manual_seed(0)
model = TransE(num_nodes=graph.num_entities, num_relations=graph.num_relations, hidden_channels=50)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
loader = model.loader(
    train_data.edge_index[0], train_data.edge_type, train_data.edge_index[1], batch_size=256, shuffle=True
)
for _ in range(100):
    for head_index, rel_type, tail_index in loader:
        optimizer.zero_grad()
        model.loss(head_index, rel_type, tail_index).backward()
        optimizer.step()

mean_rank, mrr, hits = model.test(
    test_data.edge_index[0], test_data.edge_type, test_data.edge_index[1], batch_size=1000, log=False
)
print(f"Unfiltered, as PyG reports it: mean rank {mean_rank:.1f}, MRR {mrr:.3f}, Hits@10 {hits:.3f}")
