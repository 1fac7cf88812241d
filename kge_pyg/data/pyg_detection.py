"""Detection of PyG graphs without importing PyG, which takes longer than most commands."""

import sys
from typing import Any


def get_pyg_splits(data: Any) -> list[Any]:
    """Return one `Data` or `HeteroData`, or one per split, as a list. It is empty for any other input."""
    splits = list(data) if isinstance(data, tuple | list) and len(data) <= 3 else [data]
    pyg = sys.modules.get("torch_geometric.data")  # Such an object cannot exist before the import.
    return splits if splits and pyg and isinstance(splits[0], pyg.Data | pyg.HeteroData) else []


def is_hetero_data(data: Any) -> bool:
    splits = get_pyg_splits(data)
    return any(isinstance(split, sys.modules["torch_geometric.data"].HeteroData) for split in splits)
