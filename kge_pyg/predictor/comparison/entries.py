"""The models of a comparison, parsed and checked before the first of them is trained."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import joblib
import torch

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.options import ReadOptions
from kge_pyg.errors import InputError, check_choice, format_option
from kge_pyg.files import is_path
from kge_pyg.files.atomic import compute_checksum, expand_path
from kge_pyg.nn.decoder import DECODERS
from kge_pyg.nn.encoder import ENCODERS
from kge_pyg.options import check_keywords, get_declarations
from kge_pyg.predictor.assignments import parse_assignments
from kge_pyg.predictor.comparison.options import DEFAULT_MODELS, CompareOptions
from kge_pyg.predictor.configure import configure_factories
from kge_pyg.predictor.fit_options import FitOptions
from kge_pyg.training.settings import Settings

BASELINE_LABELS = ("popularity", "random")
# These would change the split, train on it, or make the runs share a file.
_SHARED_OPTIONS = (
    *get_declarations(ReadOptions),
    *("split_seed", "refit", "start", "out", "plot", "resume", "checkpoint_seconds", "distributed"),
)


@dataclass(frozen=True)
class Entry:
    """One row of a comparison: the keywords of `fit`, or a user's function from (data, seed) to a model."""

    label: str
    recipe: dict[str, Any] | Callable[[Any, int], Any]

    def compute_key(self) -> str:
        """Return the key of its runs in a journal. A function is identified by its name and the label."""
        description = json.dumps(self.recipe, sort_keys=True, default=self._describe_value)
        features = None if callable(self.recipe) else self.recipe.get("features")
        return joblib.hash([description, is_path(features) and compute_checksum(expand_path(features))])

    def _describe_value(self, value: Any) -> Any:
        if callable(value):
            return [self.label, getattr(value, "__qualname__", type(value).__qualname__)]
        return joblib.hash(value.numpy(force=True) if isinstance(value, torch.Tensor) else value)


def parse_entries(options: CompareOptions, settings: dict[str, Any]) -> list[Entry]:
    """Return the entries of `options.models`. `settings` and the preset are the defaults of each."""
    models = DEFAULT_MODELS if options.models is None else options.models
    if not isinstance(models, Mapping):
        models = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        if not all(isinstance(text, str) for text in models):
            raise InputError("Expected 'models' to be strings, or a dict that gives each model a label.")
        texts = [part.strip() for text in models for part in ([text] if "=" in text else text.split(","))]
        models = {text: text for text in texts}
    # The baselines are always listed.
    models = {label: model for label, model in models.items() if not (model == label in BASELINE_LABELS)}
    if not models or models.keys() & {*BASELINE_LABELS}:
        raise InputError(
            f"Expected {format_option('models')} to name at least one model, with labels other than those of "
            f"the baselines: {', '.join(BASELINE_LABELS)}."
        )
    defaults = {"preset": options.preset} | settings
    return [Entry(str(label), _parse_recipe(str(label), model, defaults)) for label, model in models.items()]


def check_entry(entry: Entry, graph: KnowledgeGraph, data: Any) -> None:
    """Raise the `InputError` that `fit` would raise for the entry's options and settings."""
    if callable(entry.recipe):
        return
    option_names = get_declarations(FitOptions)
    try:
        check_keywords("It", entry.recipe, [*option_names, *get_declarations(Settings)])
        if names := [name for name in entry.recipe if name in _SHARED_OPTIONS]:
            raise InputError(f"All models share one split and output, so it cannot set {names[0]!r}.")
        options = FitOptions(**{name: value for name, value in entry.recipe.items() if name in option_names})
        if options.has_built_module:
            raise InputError("Each seed needs a new module. Pass a function from (data, seed) to a model.")
        overrides = {name: value for name, value in entry.recipe.items() if name not in option_names}
        if options.text or options.text_model is not None:
            overrides.pop("inputs", None)  # It may name the text vectors, which only `fit` computes.
        for factory in configure_factories(graph, options, overrides, data=data):
            factory.derive_settings()
    except InputError as error:
        raise InputError(f"The model {entry.label!r} cannot be trained. {error}") from None


def _parse_recipe(label: str, model: Any, defaults: dict[str, Any]) -> Any:
    if isinstance(model, str):
        return defaults | _parse_description(model)
    if isinstance(model, Mapping):
        return defaults | dict(model)
    if not callable(model) or isinstance(model, type | torch.nn.Module):
        raise InputError(
            f"Expected the model {label!r} to be a string, a dict of fit's keywords, or a function from "
            f"(data, seed) to a trained model, got a {type(model).__name__}."
        )
    return model


def _parse_description(text: str) -> dict[str, Any]:
    """Return the keywords of `fit` for a text such as "distmult gcn dim=64"."""
    try:
        words = shlex.split(re.sub(r"\s*=\s*", "=", text).replace("\\", "\\\\"))
    except ValueError as error:
        raise InputError(f"The model {text!r} cannot be parsed: {error}.") from None
    keywords, encoder_names = (
        parse_assignments(word for word in words if "=" in word),
        ["table", *ENCODERS, "path"],
    )
    for word in [word for word in words if "=" not in word] if words else [text]:
        name = word if word in (*DECODERS, *ENCODERS) else word.lower()
        check_choice("model", name, ["default", *sorted(DECODERS), *encoder_names])
        role = "scorer" if name in DECODERS else "encoder"
        if name != "default" and keywords.setdefault(role, name) != name:
            raise InputError(f"The model {text!r} has two {role}s. Give each model separately.")
    return keywords
