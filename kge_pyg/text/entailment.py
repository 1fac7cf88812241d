"""Whether a premise entails a hypothesis."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kge_pyg.errors import InputError
from kge_pyg.text.pretrained import PretrainedModel


class EntailmentModel:
    """A natural-language-inference classifier.

    Args:
        model: A model of the task "classifier", one of whose labels is "entailment".
    """

    # Models trained only on SNLI and MNLI often take any sentence with the same two names for an entailment.
    DEFAULT_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"

    def __init__(self, model: PretrainedModel) -> None:
        self.model = model
        self.labels = [label.lower() for _, label in sorted(model.module.config.id2label.items())]
        if "entailment" not in self.labels:
            raise InputError(
                f"Expected a model with the label 'entailment', but {model.reference.name!r} has the labels "
                f"{', '.join(self.labels)}. One such model is {self.DEFAULT_MODEL}."
            )

    def compute_logits(
        self, premises: Sequence[str], hypotheses: Sequence[str], device: torch.device | None = None
    ) -> Tensor:
        """Return the logits [pairs, labels], in the order of `labels`."""
        module = self.model.module
        return self.model.map_texts(
            lambda batch: module(**batch).logits, len(self.labels), premises, hypotheses, device=device
        )

    def score(
        self, premises: Sequence[str], hypotheses: Sequence[str], device: torch.device | None = None
    ) -> Tensor:
        """Return the probability that each premise entails its hypothesis."""
        probabilities = self.compute_logits(premises, hypotheses, device).softmax(dim=-1)
        return probabilities[:, self.labels.index("entailment")]
