"""The base class and the registry of named graph encoders."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch

from kge_pyg.errors import InputError

ENCODERS: dict[str, type[Encoder]] = {}
"""Each subclass of `Encoder` that declares a `name`, which `fit`, `tune` and saved models refer to."""

_RESERVED_NAMES = ("table", "path")


class Encoder(torch.nn.Module):
    """A GNN that `fit` and `tune` build by name, and that `load` rebuilds from its constructor arguments.

    A subclass takes the four arguments below by keyword, and defines `forward(x, edge_index)` or
    `forward(x, edge_index, edge_type)`. Each training triple is passed as one edge in each direction.

    >>> class SumEncoder(Encoder, name="sum"):
    ...     def __init__(self, in_channels, hidden_channels, num_layers, num_relations):
    ...         super().__init__(in_channels, hidden_channels, num_layers, num_relations)
    ...         self.lin = torch.nn.Linear(in_channels, hidden_channels)
    ...
    ...     def forward(self, x, edge_index):
    ...         return self.lin(x.index_add(0, edge_index[1], x[edge_index[0]]))
    >>> ENCODERS.pop("sum")(8, 4, 1, 6).arguments
    {'in_channels': 8, 'hidden_channels': 4, 'num_layers': 1, 'num_relations': 6}

    Args:
        in_channels: The size of each input vector: the setting `dim`.
        hidden_channels: The size of each hidden vector, and of each output vector unless the subclass sets
            `out_channels`: the setting `encoder_dim`.
        num_layers: The number of message passing layers: the setting `layers`.
        num_relations: The number of values of `edge_type`. With R relations in the graph it is 2R, and the
            reverse edges of relation r have type r + R.

    Shapes:
        - input: `x` [num_nodes, in_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_nodes, out_channels]
    """

    name: ClassVar[str]
    default_settings: ClassVar[Mapping[str, Any]] = {}
    """Settings that replace those of the preset, unless the caller of `fit` gives them."""
    setting_names: ClassVar[tuple[str, ...]] = ()
    """Further settings that the constructor takes by keyword, such as `aggr`."""
    adds_reverse_edges: ClassVar[bool] = False
    """Whether the encoder creates the reverse edge types itself, so that `num_relations` is R."""
    _constructor_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is None:
            return
        if name in _RESERVED_NAMES or (name in ENCODERS and ENCODERS[name].__module__.startswith("kge_pyg.")):
            raise InputError(f"The name {name!r} belongs to a built-in encoder. Choose another name.")
        cls.name = name
        ENCODERS[name] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        encoder = super().__new__(cls)
        encoder.__dict__["_constructor_call"] = (args, kwargs)
        return encoder

    def __init__(self, in_channels: int, hidden_channels: int, num_layers: int, num_relations: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.hidden_channels = self.out_channels = hidden_channels
        self.num_layers = num_layers
        self.num_relations = num_relations

    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]  # for `inspect.signature`

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments by keyword, which a saved model stores as JSON."""
        args, kwargs = self._constructor_call
        _, *parameter_names = inspect.signature(type(self).__init__).parameters
        return dict(zip(parameter_names, args, strict=False)) | kwargs
