"""The HTML with which a notebook displays models and results. Every name and value is escaped."""

from collections.abc import Mapping
from html import escape
from typing import Any

from kge_pyg.predictor.storage import ModelState

_MAX_TABLE_ROWS = 50


def format_html(title: str, fields: Mapping[str, Any]) -> str:
    """Return a table of `fields`, in which a mapping or a list of mappings is a nested table."""
    # The classes keep MathJax from typesetting a name that has dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{_format_value(fields)}</div>'


def format_model_html(model: ModelState) -> str:
    """Return a summary of the model, its graph and its training."""
    graph, predictor, settings = model.graph, model.predictor, model.settings
    fields = {
        "scorer": predictor.decoder_name,
        "encoder": predictor.encoder_name,
        "re-ranked": model.reranker is not None,
        "parameters": sum(weight.numel() for weight in predictor.parameters()),
        "entities": graph.num_entities,
        "relations": graph.num_relations,
        "triples": ", ".join(f"{len(triples):,} {split}" for split, triples in graph.splits.items()),
        "targets": [graph.relations.names[target] for target in graph.targets] or None,
        "settings": f"dim={settings.dim}, epochs={settings.epochs}, loss={settings.loss}, seed={model.seed}",
        "validation": model.validation and [model.validation],
    }
    return format_html("Link predictor", {name: value for name, value in fields.items() if value is not None})


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        rows = (
            f'<tr><th>{escape(name)}</th><td style="text-align: left">{_format_value(item)}</td></tr>'
            for name, item in value.items()
        )
        return f"<table>{''.join(rows)}</table>"
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return _format_records(value)
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else f"{value:,}" if type(value) is int else escape(str(value))


def _format_records(records: list[Mapping[str, Any]]) -> str:
    header = "".join(f"<th>{escape(name)}</th>" for name in records[0])
    rows = [
        "".join(f"<td>{_format_value(record.get(name))}</td>" for name in records[0])
        for record in records[:_MAX_TABLE_ROWS]
    ]
    note = f"{len(records) - len(rows):,} more rows" if len(records) > len(rows) else ""
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in (header, *rows))}</table>{note}"
