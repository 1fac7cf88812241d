"""Labels for the members of a tensor's modes, with a separate id space for each kind of entity."""

from dataclasses import replace

import polars as pl

from kge_pyg.data.readers.id_spaces import find_id_spaces, get_id_kind
from kge_pyg.data.readers.names_file import attach_entity_names
from kge_pyg.data.vocabulary import TYPE_SEPARATOR, Vocabulary
from kge_pyg.files import Table

from .decomposition import Mode
from .options import DecomposeOptions


def attach_mode_labels(modes: list[Mode], table: Table, options: DecomposeOptions) -> list[Mode]:
    """Return `modes` with the labels in the files `options.names`. The time mode has none."""
    entity_modes = [mode for mode in modes if not mode.time_axis]
    spaces = _assign_id_spaces(entity_modes, table, options.separate_ids)
    frames = [pl.DataFrame({"id": mode.members, "space": spaces[mode.name]}) for mode in entity_modes]
    members = (
        pl.concat(frames).unique().sort("id", "space").with_columns(is_shared=pl.col("id").is_duplicated())
    )
    members = members.with_columns(
        name=pl.when("is_shared").then(pl.col("space") + TYPE_SEPARATOR + pl.col("id")).otherwise("id")
    )
    shared_ids = dict(members.filter("is_shared").select("name", "id").rows())
    types = members["space"].to_list() if shared_ids else None
    entities = Vocabulary(members["name"].to_list(), types=types, shared_ids=shared_ids)
    labels = attach_entity_names(entities, options.names, options.encoding).labels
    members = members.with_columns(label=pl.Series(labels or [None] * len(entities), dtype=pl.String))

    def attach_labels(mode: Mode) -> Mode:
        known = members.filter(space=spaces[mode.name])
        mode_labels = mode.members.replace_strict(known["id"], known["label"])
        return replace(mode, labels=mode_labels) if mode_labels.count() else mode

    return [mode if mode.time_axis else attach_labels(mode) for mode in modes]


def _assign_id_spaces(modes: list[Mode], table: Table, separate_ids: bool | None) -> dict[str, str]:
    """Return the name of each mode's id space. Modes that share entities share a space."""
    spaces: dict[str, str] = {}
    for index, mode in enumerate(modes):
        shared_spaces = (
            spaces[other.name]
            for other in modes[:index]
            if mode.members.is_in(other.members.implode()).any()
            and not find_id_spaces(table.rows[other.name], table.rows[mode.name], separate_ids, table.source)
        )
        kind = get_id_kind(mode.name)
        spaces[mode.name] = next(shared_spaces, kind if kind and kind not in spaces.values() else mode.name)
    return spaces
