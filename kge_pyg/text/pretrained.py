"""A transformer with its tokenizer: loading, storage inside a model directory, and batched inference."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from kge_pyg.errors import InputError
from kge_pyg.files.atomic import PathLike
from kge_pyg.ops.devices import use_device
from kge_pyg.ops.products import has_fast_bfloat16
from kge_pyg.text.batching import group_by_length
from kge_pyg.text.hub import ModelReference, find_model_files

type Task = Literal["encoder", "classifier"]

# On a CPU, the activations of a larger batch do not fit in the cache.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 32_768
_TOKENIZED_CHUNK_SIZE = 8192
# Longer input is cut before the tokenizer, which would otherwise process all of it.
_MAX_CHARACTERS_PER_TOKEN = 16
_MAX_TOKENS = 512
_PROGRESS_DELAY_SECONDS = 2


def use_fast_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that multiplies in bfloat16 if `device` has it in hardware, and else in float32.

    Args:
        device: The device of the forward pass.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


@dataclass
class PretrainedModel:
    """A transformer and its tokenizer.

    Args:
        module: The `transformers` model, in evaluation mode and float32.
        tokenizer: Its tokenizer.
        reference: The source of the weights.
        task: "encoder" gives token vectors, and "classifier" the logits of a text or a pair.
        pooling: How token vectors become a text's vector, as the model's makers trained it.
    """

    module: Any
    tokenizer: Any
    reference: ModelReference
    task: Task
    pooling: Literal["mean", "cls"] = "mean"

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.module.device

    @property
    def max_tokens(self) -> int:
        """The longest input, with its special tokens."""
        return min(self.tokenizer.model_max_length, self.module.config.max_position_embeddings, _MAX_TOKENS)

    def tokenize_texts(
        self, texts: Sequence[str], second_texts: Sequence[str] | None = None, max_tokens: int | None = None
    ) -> dict[str, list[list[int]]]:
        """Return the model's inputs for each text or pair, truncated to `max_tokens` and not padded."""
        max_tokens = min(max_tokens or self.max_tokens, self.max_tokens)
        columns = [
            [text[: max_tokens * _MAX_CHARACTERS_PER_TOKEN] for text in column]
            for column in (texts, second_texts)
            if column is not None
        ]
        return dict(self.tokenizer(*columns, truncation=True, max_length=max_tokens))

    def build_batch(self, inputs: dict[str, list[list[int]]], indices: np.ndarray) -> dict[str, Tensor]:
        """Return the rows `indices` of `inputs`, padded on the right, on the model's device."""
        width = max(len(inputs["input_ids"][index]) for index in indices)
        batch = {}
        for name, rows in inputs.items():
            padding = [self.tokenizer.pad_token_id if name == "input_ids" else 0]
            values = [rows[index] + padding * (width - len(rows[index])) for index in indices]
            batch[name] = torch.tensor(values, device=self.device)
        return batch

    @torch.no_grad()
    def map_texts(
        self,
        function: Callable[[dict[str, Tensor]], Tensor],
        output_width: int,
        texts: Sequence[str],
        second_texts: Sequence[str] | None = None,
        *,
        max_tokens: int | None = None,
        device: torch.device | None = None,
    ) -> Tensor:
        """Apply `function` to batches of the distinct texts or pairs, and return a CPU row for each text."""
        row_indices: dict[tuple[str, ...], int] = {}
        keys = zip(texts) if second_texts is None else zip(texts, second_texts, strict=True)
        rows = [row_indices.setdefault(key, len(row_indices)) for key in keys]
        distinct, output = list(row_indices), torch.empty(len(row_indices), output_width)
        progress = tqdm(
            desc="Reading",
            total=len(distinct),
            unit=" texts",
            disable=None,
            leave=False,
            delay=_PROGRESS_DELAY_SECONDS,
        )
        with progress, use_device(self.module, device), use_fast_precision(self.device):
            batch_tokens = _CPU_BATCH_TOKENS if self.device.type == "cpu" else _GPU_BATCH_TOKENS
            for start in range(0, len(distinct), _TOKENIZED_CHUNK_SIZE):
                first, *second = zip(*distinct[start : start + _TOKENIZED_CHUNK_SIZE], strict=True)
                inputs = self.tokenize_texts(first, second[0] if second else None, max_tokens)
                for indices in group_by_length([len(ids) for ids in inputs["input_ids"]], batch_tokens):
                    output[start + indices] = function(self.build_batch(inputs, indices)).float().cpu()
                    progress.update(len(indices))
        return output if len(distinct) == len(rows) else output[rows]

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return a JSON document and the weights, from which `from_stored` needs no download."""
        with tempfile.TemporaryDirectory() as directory:
            self.module.config.save_pretrained(directory)
            self.tokenizer.save_pretrained(directory)
            files = {path.name: path.read_text("utf-8") for path in sorted(Path(directory).glob("*.json"))}
        document = {
            "reference": asdict(self.reference),
            "task": self.task,
            "pooling": self.pooling,
            "files": files,
        }
        return document, {name: value.cpu().numpy() for name, value in self.module.state_dict().items()}

    @classmethod
    def from_stored(cls, document: dict[str, Any], weights: dict[str, np.ndarray]) -> PretrainedModel:
        """Rebuild the model that `to_stored` described."""
        from transformers import AutoConfig

        with tempfile.TemporaryDirectory() as directory, _use_quiet_loading():
            for name, text in document["files"].items():
                Path(directory, Path(name).name).write_text(text, "utf-8")
            config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
            module = _get_auto_class(document["task"]).from_config(config, trust_remote_code=False)
            tokenizer = _load_tokenizer(Path(directory))
        module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        reference = ModelReference(**document["reference"])
        return cls(module.eval(), tokenizer, reference, document["task"], document["pooling"])


def load_pretrained(
    name: PathLike, task: Task = "encoder", *, revision: str | None = None, advice: str = ""
) -> PretrainedModel:
    """Load a model from safetensors, with no remote code. A hub model is downloaded on first use.

    Args:
        name: A model's name on the Hugging Face hub, or a directory.
        task: "encoder" or "classifier".
        revision: The commit on the hub, as a saved model recorded it.
        advice: A sentence for the error if the model cannot be had, such as an option that needs none.

    Returns:
        The model, on the CPU.
    """
    directory, reference = find_model_files(name, revision, advice)
    try:
        with _use_quiet_loading():
            module = _get_auto_class(task).from_pretrained(
                directory, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
            tokenizer = _load_tokenizer(directory)
    except Exception as error:  # transformers, tokenizers and safetensors have no common base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the pretrained model {str(name)!r}: {cause}") from error
    if module.config.is_encoder_decoder or tokenizer.pad_token_id is None:
        raise InputError(
            f"Expected a text encoder such as BERT, but {str(name)!r} is a {module.config.model_type} model."
        )
    return PretrainedModel(module.eval(), tokenizer, reference, task, _read_pooling(directory))


def _get_auto_class(task: Task) -> Any:
    import transformers

    return transformers.AutoModel if task == "encoder" else transformers.AutoModelForSequenceClassification


def _load_tokenizer(directory: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(directory, trust_remote_code=False)


def _read_pooling(directory: Path) -> Literal["mean", "cls"]:
    path = directory / "1_Pooling" / "config.json"
    return "cls" if path.is_file() and json.loads(path.read_bytes()).get("pooling_mode_cls_token") else "mean"


@contextmanager
def _use_quiet_loading() -> Iterator[None]:
    """Hide the progress bars and reports of transformers, and keep initialisation off the caller's RNG."""
    from transformers.utils import logging

    verbosity, previous_hook = logging.get_verbosity(), logging.set_tqdm_hook(_make_disabled_bar)
    logging.set_verbosity_error()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)


def _make_disabled_bar(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **{**kwargs, "disable": True})
