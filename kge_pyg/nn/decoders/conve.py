"""The ConvE decoder."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from kge_pyg.errors import check_sizes
from kge_pyg.nn.decoder import Decoder


class ConvEDecoder(Decoder, name="conve"):
    """The ConvE decoder of "Convolutional 2D Knowledge Graph Embeddings" (Dettmers et al. 2018).

        score(h, r, t) = linear(gelu(conv2d(h, r))) . t

    Unlike in the paper, h and r are two channels of one image, zero-padded to a rectangle, and there is no
    batch normalization, so a triple's score does not depend on its batch.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        filters: The number of 3 x 3 convolution filters.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    def __init__(self, num_relations: int, hidden_channels: int, filters: int = 4) -> None:
        super().__init__(num_relations, hidden_channels)
        check_sizes(filters=filters)
        self.image_width = math.ceil(math.sqrt(hidden_channels))
        self.image_height = math.ceil(hidden_channels / self.image_width)
        self.conv = torch.nn.Conv2d(2, filters, kernel_size=3, padding=1)
        self.lin = torch.nn.Linear(filters * self.image_height * self.image_width, hidden_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize `query` near h * r, using gelu(u) + gelu(-u) ~ 0.8 u^2. It converges much faster."""
        super().reset_parameters()
        with torch.no_grad():
            for parameter in (*self.conv.parameters(), *self.lin.parameters()):
                parameter.mul_(0.1)
            weights = self.lin.weight.view(self.hidden_channels, -1, self.conv.out_channels)
            for channel, (h, r) in enumerate([(1, 1), (1, -1), (-1, 1), (-1, -1)][: self.conv.out_channels]):
                self.conv.weight[channel, :, 1, 1] += 0.8 * self.conv.weight.new_tensor([h, r])
                weights[..., channel].diagonal().add_(h * r / 2)

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        # As two channels, h and r interact in every window, and not only where two stacked images touch.
        padding = self.image_height * self.image_width - head.size(1)
        pixels = F.pad(torch.stack([head, rel], dim=-1), (0, 0, 0, padding))
        image = pixels.unflatten(1, (self.image_height, self.image_width)).permute(0, 3, 1, 2)
        return self.lin(F.gelu(self.conv(image)).permute(0, 2, 3, 1).flatten(1))

    def build_identity_row(self) -> Tensor:
        return torch.ones_like(self.rel_emb[0])
