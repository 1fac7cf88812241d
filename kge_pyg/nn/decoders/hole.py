"""The HolE decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder


class HolEDecoder(Decoder, name="hole"):
    """The HolE decoder of "Holographic Embeddings of Knowledge Graphs" (Nickel et al. 2016).

        score(h, r, t) = sum_k r_k sum_i h_i t_((i + k) mod d)

    The inner sum is the circular correlation of h and t, and d is `hidden_channels`.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        relation_channels: The size of a row of `rel_emb`, for a subclass that changes the formula.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    linear = True

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        # The score equals t . (the circular convolution of h and r), which is a product of their spectra.
        if head.size(0) == 0:
            return head * rel  # torch's FFT rejects an empty batch.
        fft_dtype = torch.promote_types(head.dtype, torch.float32)
        spectrum = torch.fft.rfft(head.to(fft_dtype)) * torch.fft.rfft(rel.to(fft_dtype))
        return torch.fft.irfft(spectrum, n=self.hidden_channels).to(head.dtype)

    def inverse(self, rel: Tensor) -> Tensor:
        return rel.flip(-1).roll(1, dims=-1)

    def build_identity_row(self) -> Tensor:
        return torch.eye(1, self.hidden_channels)[0].to(self.rel_emb)
