"""One vector for each text."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kge_pyg.text.pretrained import PretrainedModel


class TextEncoder:
    """Pools a pretrained model's token vectors into unit vectors.

    Args:
        model: A model of the task "encoder".
    """

    DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
    MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

    def __init__(self, model: PretrainedModel) -> None:
        self.model = model
        self.dim: int = model.module.config.hidden_size

    def pool_tokens(self, token_vectors: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the unit vectors [texts, dim] of `token_vectors` [texts, tokens, dim]."""
        if self.model.pooling == "cls":
            pooled = token_vectors[:, 0]
        else:
            pooled = (token_vectors * attention_mask[..., None]).sum(dim=1)
        return torch.nn.functional.normalize(pooled.float(), dim=-1)

    def encode_batch(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the unit vectors of a padded batch, with gradients if they are enabled."""
        return self.pool_tokens(self.model.module(**batch).last_hidden_state, batch["attention_mask"])

    def encode(
        self, texts: Sequence[str], max_tokens: int | None = None, device: torch.device | None = None
    ) -> Tensor:
        """Return the unit vectors [texts, dim] on the CPU. A repeated text is encoded once."""
        return self.model.map_texts(self.encode_batch, self.dim, texts, max_tokens=max_tokens, device=device)
