"""Set operations on tensors of triples, in which -1 is the id of an unknown name."""

import torch
from torch import Tensor

from .triples import build_membership_mask


def build_resolved_mask(triples: Tensor) -> Tensor:
    """Return a mask of the triples with no unknown name."""
    return (triples >= 0).all(dim=1)


def build_overlap_mask(triples: Tensor, others: Tensor) -> Tensor:
    """Return a mask of the `triples` that occur in `others`. A triple with an unknown name never does."""
    mask = torch.zeros(len(triples), dtype=torch.bool)
    is_resolved = build_resolved_mask(triples)
    members = others[build_resolved_mask(others)].numpy()
    mask[is_resolved] = torch.from_numpy(build_membership_mask(triples[is_resolved].numpy(), members))
    return mask


def is_same_triple_set(triples: Tensor, others: Tensor) -> bool:
    return len(triples) == len(others) and bool(build_overlap_mask(triples, others).all())
