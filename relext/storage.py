"""Save and load an extractor as a model directory of safetensors and JSON."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kge_pyg import files
from kge_pyg.files.atomic import PathLike
from kge_pyg.text.hub import ModelReference
from relext.calibration import Calibrator
from relext.descriptions import RelationDescription
from relext.entailment.checking import EntailmentCheck
from relext.entailment.reader import EntailmentReader
from relext.evaluation import Evaluation
from relext.knowledge_base import KnowledgeBase
from relext.matrix.pair_matrix import PairMatrix
from relext.rules import Rules
from relext.tagging.tagger import Tagger
from relext.trained_model import TrainedModel

if TYPE_CHECKING:
    from relext.document_model.model import DocumentModel
    from relext.models.base import RelationModel

_KIND, _VERSION = "relation extractor", 2


def check_extractor_directory(path: PathLike) -> None:
    files.check_model_directory(path, _KIND)


def save_extractor(
    path: PathLike, config: dict[str, Any], trained_model: TrainedModel, knowledge_base: KnowledgeBase
) -> None:
    cells, names = trained_model.matrix.to_arrays()
    weights = {name: tensor.numpy() for name, tensor in trained_model.model.state_dict().items()}
    arrays = {"weights": weights, "calibration": asdict(trained_model.calibrator), "matrix": cells}
    documents = {
        "shapes": trained_model.model.get_config(),
        "matrix": names,
        "knowledge": knowledge_base.to_json(),
        "report": {
            "found": trained_model.fact_counts,
            "held_out": trained_model.evaluation and asdict(trained_model.evaluation),
        },
    }
    documents["stages"] = {
        "is_calibrated": trained_model.is_calibrated,
        "descriptions": trained_model.descriptions,
        "entailment": trained_model.entailment and asdict(trained_model.entailment),
        "context_relations": trained_model.context_relations,
    }
    if trained_model.rules is not None:
        arrays["rules"] = asdict(trained_model.rules)
    if trained_model.document_model is not None:
        arrays["document_model"], documents["document_model"] = trained_model.document_model.to_stored()
    if knowledge_base.tagger is not None:
        arrays["tagger"], documents["tagger"] = knowledge_base.tagger.to_stored()
    files.save_model_directory(
        path, _KIND, _VERSION, {**config, "threshold": trained_model.threshold}, arrays, documents
    )


def load_extractor(path: PathLike) -> tuple[dict[str, Any], TrainedModel, KnowledgeBase]:
    stored = files.load_model_directory(path, _KIND, _VERSION)
    config, report = {"preset": "fast", **stored.meta}, stored.documents["report"]
    trained_model = TrainedModel(
        partial(_restore_model, config["model"], stored.documents["shapes"], stored.arrays["weights"]),
        PairMatrix.from_arrays(stored.arrays["matrix"], stored.documents["matrix"]),
        report["found"],
        Calibrator(**stored.arrays["calibration"]),
        config.pop("threshold"),
        report["held_out"] and Evaluation(**report["held_out"]),
        report["held_out"] is not None,
    )
    if stages := stored.documents.get("stages"):  # format 1 has none
        trained_model.is_calibrated = stages["is_calibrated"]
        trained_model.descriptions = {
            relation: RelationDescription(*values) for relation, values in stages["descriptions"].items()
        }
        trained_model.entailment = stages["entailment"] and _restore_entailment(**stages["entailment"])
        trained_model.context_relations = stages["context_relations"]
    if "rules" in stored.arrays:
        trained_model.rules = Rules(**stored.arrays["rules"])
    if "document_model" in stored.documents:
        trained_model.get_document_model = partial(
            _restore_document_model, stored.arrays["document_model"], stored.documents["document_model"]
        )
    knowledge_base = KnowledgeBase.from_json(stored.documents["knowledge"])
    if "tagger" in stored.documents:
        knowledge_base.tagger = Tagger.from_stored(stored.arrays["tagger"], stored.documents["tagger"])
    return config, trained_model, knowledge_base


def _restore_entailment(reader: dict[str, Any], weights: list[float], is_exhaustive: bool) -> EntailmentCheck:
    reference = ModelReference(**reader["reference"])
    return EntailmentCheck(EntailmentReader(reference, reader["phrases"]), weights, is_exhaustive)


def _restore_document_model(weights: dict[str, np.ndarray], document: dict[str, Any]) -> DocumentModel:
    from relext.document_model.model import DocumentModel

    return DocumentModel.from_stored(weights, document)


def _restore_model(name: str, model_config: dict[str, Any], weights: dict[str, np.ndarray]) -> RelationModel:
    import torch

    from relext.training import make_model

    model = make_model(name)
    with torch.random.fork_rng(devices=[]):
        model.allocate_parameters(**model_config)
    model.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()}, assign=True)
    return model
