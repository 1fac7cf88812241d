"""Options and settings that are given as NAME=VALUE."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from kge_pyg.errors import InputError


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the values by name. Those whose name starts with "options." are collected under "options".

    >>> parse_assignments(["batch-size=8", "frugal=True", "options.p_norm=1"])
    {'batch_size': 8, 'frugal': True, 'options': {'p_norm': 1}}
    """
    values, decoder_options = {}, {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"Expected NAME=VALUE, got {assignment!r}.")
        name = name.replace("-", "_")
        if name.startswith("options."):
            decoder_options[name.removeprefix("options.")] = _parse_value(text)
        else:
            values[name] = _parse_value(text)
    return values | ({"options": decoder_options} if decoder_options else {})


def _parse_value(text: str) -> Any:
    for parse in (int, float, lambda text: json.loads(text.lower())):
        with suppress(ValueError):
            return parse(text)
    return text
