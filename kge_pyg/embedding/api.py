"""One call from a graph to its node vectors."""

from importlib import import_module
from typing import Any

from kge_pyg.data.options import GraphOptions
from kge_pyg.data.vectors import Vectors
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import PLOT_SUFFIXES, PathLike, get_format_suffix, is_path
from kge_pyg.files.atomic import expand_path
from kge_pyg.files.vectors import VECTOR_SUFFIXES, check_vector_output, get_names_path
from kge_pyg.options import accept_options, get_changed_options
from kge_pyg.predictor.export import export

from .base import NodeEmbedding
from .options import ESTIMATOR_OPTIONS, METHODS, EmbedOptions


@accept_options(EmbedOptions, overrides=ESTIMATOR_OPTIONS)
def embed(graph: Any, options: EmbedOptions, **settings: Any) -> NodeEmbedding:
    """Learn a vector for each node of a graph. A setting that is None gets the method's default.

    >>> embed([("a", "b"), ("b", "c"), ("c", "a")], "svd", dim=2).vectors_
    Vectors(3 names, dim=2)

    Args:
        graph: Any input of `convert_to_network`.

    Returns:
        The fitted estimator, whose `vectors_` has the vectors by name.
    """
    estimator = getattr(import_module(__package__), METHODS[options.method])()
    if unsupported := settings.keys() - estimator.get_params().keys():
        raise InputError(f"{format_option(min(unsupported))} does not apply to the method {options.method}.")
    estimator.set_params(**settings).check_settings()
    _check_outputs(options, inputs=[graph, options.names, settings.get("features")])
    if is_path(features := settings.get("features")) and options.encoding:
        estimator.set_params(features=Vectors.read(features, encoding=options.encoding))

    estimator.fit(estimator._convert_graph(graph, **get_changed_options(options, GraphOptions)))
    if options.column_out:
        export(estimator.column_vectors_, options.column_out, seed=estimator.seed)
    if options.out:
        export(estimator.row_vectors_ if options.column_out else estimator, options.out, seed=estimator.seed)
    return estimator


def _check_outputs(options: EmbedOptions, inputs: list[object]) -> None:
    if options.column_out and options.method != "svd":
        raise InputError(f"{format_option('column_out')} requires {format_option('method', 'svd')}.")
    paths: list[PathLike] = [path for path in (options.out, options.column_out) if path]
    for path in paths:
        check_vector_output(path, VECTOR_SUFFIXES + PLOT_SUFFIXES, inputs=inputs)
    paths += [get_names_path(path) for path in paths if get_format_suffix(path) == ".npy"]
    if len({expand_path(path).resolve() for path in paths}) < len(paths):
        raise InputError(f"{format_option('out')} and {format_option('column_out')} must be different files.")
