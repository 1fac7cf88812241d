"""A scikit-learn transformer from columns of names to their vectors."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kge_pyg.data.vectors import MISSING_STRATEGIES
from kge_pyg.errors import InputError, check_choice
from kge_pyg.options import check_arguments, check_keywords
from kge_pyg.predictor.export import convert_to_vectors


@check_arguments
class EntityFeatures(TransformerMixin, BaseEstimator):
    """Replaces each column of ids or labels by the columns of their vectors.

    >>> from kge_pyg.data import Vectors
    >>> EntityFeatures(Vectors(["a", "b"], [[1, 2], [3, 4]])).fit_transform([["a", "b"], ["b", "b"]]).tolist()
    [[1.0, 2.0, 3.0, 4.0], [3.0, 4.0, 3.0, 4.0]]

    Args:
        source: A model or its directory, a file of vectors, `Vectors` or a fitted node embedding. A fitted
            transformer holds the vectors itself.
        of: A model's "entities" or "relations".
        missing: What an unknown name or an empty cell gets: an "error", "zero" or the "mean" of all vectors.
    """

    def __init__(self, source: Any = None, *, of: str = "entities", missing: str = "error") -> None:
        self.source, self.of, self.missing = source, of, missing

    def __sklearn_clone__(self) -> Self:
        # The default clone would copy a whole model for each fold, and would reset a fitted node embedding.
        clone = type(self)(**self.get_params(deep=False))
        if hasattr(self, "_sklearn_output_config"):
            clone._sklearn_output_config = dict(self._sklearn_output_config)
        return clone

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as scikit-learn's searches do.

        Args:
            **params: `source`, `of` or `missing`. The source's own parameters cannot be set.
        """
        if nested := [name for name in params if name.startswith("source__")]:
            raise InputError(f"Setting {nested[0]} would not retrain the source. Search over fitted sources.")
        check_keywords(type(self).__name__, params, self.get_params(deep=False))
        return super().set_params(**params)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the vectors and record the columns. Nothing is learned from `X`, so no fold leaks.

        Args:
            X: A list of names, or a table of them.
            y: Ignored.
        """
        check_choice("value of missing", self.missing, MISSING_STRATEGIES)
        self.vectors_, names = convert_to_vectors(self.source, self.of), _convert_to_names(X)
        self.n_features_in_ = names.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if (columns := _get_column_names(X)) is not None:
            self.feature_names_in_ = np.array(columns, dtype=object)
        distinct_names = [name for name in dict.fromkeys(names.flat) if name is not None]
        if distinct_names and (self.vectors_.find_rows(distinct_names) < 0).all():
            self.vectors_.lookup(distinct_names)  # Raises: missing="mean" would hide the wrong column.
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Look up the vectors of each row's names.

        Args:
            X: Names in the columns that `fit` saw.

        Returns:
            A float32 matrix [rows, columns * dim].
        """
        check_is_fitted(self)
        names, columns = _convert_to_names(X), _get_column_names(X)
        fitted_columns = list(getattr(self, "feature_names_in_", ()))
        if names.shape[1] != self.n_features_in_ or (
            columns and fitted_columns and columns != fitted_columns
        ):
            raise InputError(
                f"Expected the columns that were fitted, {fitted_columns or self.n_features_in_}; got "
                f"{columns or names.shape[1]}."
            )
        is_empty = np.equal(names, None)  # type: ignore[call-overload]
        if is_empty.any() and self.missing == "error":
            row = is_empty.any(axis=1).argmax()
            raise InputError(f'Row {row} has an empty cell. Fill it in, or pass missing="mean".')
        # Each distinct name is looked up once. An empty cell becomes a name that no file can hold.
        indices: dict[str, int] = {}
        rows = [indices.setdefault("\0" if name is None else name, len(indices)) for name in names.flat]
        values = self.vectors_.lookup(indices, missing=self.missing)
        return values[rows].reshape(len(names), self.n_features_in_ * self.vectors_.dim)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the output column names, such as `drug_0`.

        Args:
            input_features: The input column names. By default, those that `fit` saw.
        """
        check_is_fitted(self)
        default_names = [f"x{column}" for column in range(self.n_features_in_)]
        columns = (
            getattr(self, "feature_names_in_", default_names) if input_features is None else input_features
        )
        return np.array(
            [f"{column}_{index}" for column in columns for index in range(self.vectors_.dim)], dtype=object
        )


def _convert_to_names(X: Any) -> np.ndarray:
    cells = np.asarray(X, dtype=object)
    if cells.ndim not in (1, 2):
        raise InputError(f"Expected a list of names or a table of them, got the shape {cells.shape}.")
    names = np.array([_convert_cell(cell) for cell in cells.flat], dtype=object)
    return names.reshape(cells.shape) if cells.ndim == 2 else names[:, None]


def _convert_cell(cell: Any) -> str | None:
    """Return a name, or None for a missing value. An integer column with a missing value holds floats."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Real) and cell == cell:
        return str(cell).removesuffix(".0")
    return None


def _get_column_names(X: Any) -> list[str] | None:
    columns = list(getattr(X, "columns", ()))
    return columns if columns and all(isinstance(column, str) for column in columns) else None
