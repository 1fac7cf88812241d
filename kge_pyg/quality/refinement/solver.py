"""Minimize a sum of squared hinge losses with the primal-dual method of Chambolle and Pock (2011).

Rule weights are thousands of times the prior's, so the problem is too ill-conditioned for a gradient method
such as L-BFGS-B. Here each hinge has a dual variable, and large weights do not slow convergence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kge_pyg.errors import InputError, format_option

_TOLERANCE = 1e-4
_MIN_ITERATIONS, _MAX_ITERATIONS = 50, 1000  # Per round; a round with fewer atoms has more iterations.
_SHORT_ROUND_COUNT = 50  # What has not converged by then, such as a long chain, needs long rounds.
_ACTIVE_MARGIN = 0.003  # A hinge within this distance of violation is active.
_INACTIVE_STEP_FACTOR = 0.1  # Full dual steps for a hub's inactive hinges would shrink its primal step.
# Large dual steps converge the duals of redundant hinges, and small ones the primal values of a component.
_STEP_SCHEDULE = (1, 1, 1, 1, 1, 10, 1, 0.1, 1, 100)


class NotConvergedError(InputError):
    """The solver reached its iteration limit."""


@dataclass(frozen=True)
class Hinges:
    """Ground rules. Each row is an instance of `rule`, with the loss `weight * max(0, residual) ** 2`.

    The residuals are `matrix @ truths + offset`.
    """

    matrix: sparse.csr_array
    offset: np.ndarray
    weight: np.ndarray
    rule: np.ndarray

    @classmethod
    def from_terms(
        cls,
        terms: list[tuple[np.ndarray, float]],
        atom_count: int,
        offset: np.ndarray | float,
        weight: np.ndarray,
        rule: np.ndarray,
    ) -> Hinges:
        """Build rows that have one atom of each (atom indices, coefficient) pair in `terms`."""
        atoms, row_count = np.stack([atoms for atoms, _ in terms], axis=1), len(weight)
        values = np.tile([float(coefficient) for _, coefficient in terms], row_count)
        indptr = np.arange(row_count + 1, dtype=np.int32) * len(terms)
        matrix = sparse.csr_array((values, atoms.ravel().astype(np.int32), indptr), (row_count, atom_count))
        matrix.sum_duplicates()
        return cls(matrix, np.broadcast_to(offset, row_count), weight, rule)

    def select_rows(self, rows: np.ndarray) -> Hinges:
        return Hinges(self.matrix[rows], self.offset[rows], self.weight[rows], self.rule[rows])

    def restrict_to_atoms(self, atoms: np.ndarray, truths: np.ndarray) -> tuple[Hinges, np.ndarray]:
        """Return the rows that contain `atoms`, with other atoms fixed at `truths`, and their indices."""
        indicator = np.zeros(len(truths))
        indicator[atoms] = 1
        rows = np.flatnonzero(abs(self.matrix) @ indicator)
        selected = self.select_rows(rows)
        offset = selected.offset + selected.matrix @ (truths * (1 - indicator))
        return Hinges(selected.matrix[:, atoms], offset, selected.weight, selected.rule), rows

    def label_components(self) -> np.ndarray:
        """Return each atom's connected component, where a row connects its atoms."""
        matrix = self.matrix
        first_atoms = matrix.indices[np.repeat(matrix.indptr[:-1], np.diff(matrix.indptr))]
        edges = (np.ones(matrix.nnz, bool), (first_atoms, matrix.indices))
        return connected_components(sparse.coo_array(edges, (matrix.shape[1],) * 2), directed=False)[1]

    def compute_residuals(self, truths: np.ndarray) -> np.ndarray:
        return self.matrix @ truths + self.offset


def concatenate_hinges(parts: list[Hinges]) -> Hinges:
    columns = zip(*((part.offset, part.weight, part.rule) for part in parts), strict=True)
    matrix = sparse.vstack([part.matrix for part in parts], format="csr")
    return Hinges(matrix, *map(np.concatenate, columns))


def minimize_hinge_loss(
    problem: Hinges, prior: float | np.ndarray, initial_truths: np.ndarray, max_rounds: int = 200
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the loss of `problem` plus `sum(prior * truths ** 2)` over truth values in [0, 1].

    Each round iterates on the connected components that do not yet satisfy the optimality conditions.

    Returns:
        The truth values, and each hinge's dual: its weight times the positive part of its residual.
    """
    potentials, coupled_rows = _extract_unary_potentials(problem, prior)
    hinges = problem.select_rows(coupled_rows)
    truths, duals = initial_truths.copy(), np.zeros(len(coupled_rows))
    # The geometric mean of a derived atom's curvature and a candidate's. The factor 6 is empirical.
    source_weights = potentials.weight[potentials.weight > 0]
    source_weight = np.median(source_weights) if len(source_weights) else 0
    max_prior = np.max(prior, initial=0)
    base_step = 6 * np.sqrt(max_prior * (max_prior + source_weight))
    for round_index in range(max_rounds + 1):
        residuals = hinges.compute_residuals(truths)
        primal_errors = np.abs(potentials.find_minimizer(duals @ hinges.matrix) - truths)
        dual_errors = np.abs(np.maximum(residuals, 0) - duals / hinges.weight)
        is_unconverged = ~(primal_errors <= _TOLERANCE)
        is_unconverged[hinges.matrix[np.flatnonzero(dual_errors > _TOLERANCE)].indices] = True
        if not is_unconverged.any():
            all_duals = problem.weight * np.maximum(problem.compute_residuals(truths), 0)
            all_duals[coupled_rows] = duals
            return truths, all_duals
        if round_index == max_rounds:
            break
        is_active = (duals > 0) | (residuals > -_ACTIVE_MARGIN)
        components = hinges.select_rows(np.flatnonzero(is_active)).label_components()
        atoms = np.flatnonzero(np.bincount(components, is_unconverged)[components])
        subproblem, rows = hinges.restrict_to_atoms(atoms, truths)
        step = _STEP_SCHEDULE[round_index % len(_STEP_SCHEDULE)] * base_step
        dual_steps = np.minimum(step, 3 * subproblem.weight)
        dual_steps *= np.where(is_active[rows], 1, _INACTIVE_STEP_FACTOR)
        iteration_count = min(_MAX_ITERATIONS, _MIN_ITERATIONS * len(truths) // len(atoms))
        if round_index >= _SHORT_ROUND_COUNT:
            iteration_count = _MAX_ITERATIONS
        truths[atoms], duals[rows] = _run_iterations(
            subproblem,
            potentials.select_atoms(atoms),
            truths[atoms],
            duals[rows],
            dual_steps,
            iteration_count,
        )
    raise NotConvergedError(
        f"The solver did not converge for {is_unconverged.sum():,} of {len(truths):,} truth values. "
        f"Decrease the ratios between the weights with {format_option('weights')}, such as by a larger prior."
    )


class _UnaryPotentials(NamedTuple):
    """Each atom's own loss: `prior * x**2 + weight * max(0, confidence - x)**2`."""

    prior: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray

    def select_atoms(self, atoms: np.ndarray) -> _UnaryPotentials:
        return _UnaryPotentials(*(values[atoms] for values in self))

    def find_minimizer(self, gradient: np.ndarray) -> np.ndarray:
        """Return the minimizer in [0, 1] of half the potentials plus the linear term `gradient * x`."""
        below_confidence = (self.weight * self.confidence - gradient) / (self.prior + self.weight)
        return np.maximum(below_confidence, -gradient / self.prior).clip(0, 1)


def _extract_unary_potentials(
    hinges: Hinges, prior: float | np.ndarray
) -> tuple[_UnaryPotentials, np.ndarray]:
    """Combine the prior with each atom's highest lower bound, and return the other rows' indices too."""
    matrix, atom_count = hinges.matrix, hinges.matrix.shape[1]
    bounds = np.flatnonzero(np.diff(matrix.indptr) == 1)
    bounds = bounds[matrix.data[matrix.indptr[bounds]] == -1]
    bounds = bounds[np.argsort(-hinges.offset[bounds], kind="stable")]
    atoms, highest = np.unique(matrix.indices[matrix.indptr[bounds]], return_index=True)
    rows = bounds[highest]
    weight, confidence = np.zeros(atom_count), np.zeros(atom_count)
    weight[atoms], confidence[atoms] = hinges.weight[rows], hinges.offset[rows]
    is_coupled = hinges.weight > 0
    is_coupled[rows] = False
    return _UnaryPotentials(np.full(atom_count, prior), weight, confidence), np.flatnonzero(is_coupled)


def _run_iterations(
    hinges: Hinges,
    potentials: _UnaryPotentials,
    truths: np.ndarray,
    duals: np.ndarray,
    dual_steps: np.ndarray,
    iteration_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Iterate with the diagonal preconditioning of Pock and Chambolle (2011), in which every step is 1."""
    magnitudes = abs(hinges.matrix)
    column_scale = 1 / np.sqrt(dual_steps @ magnitudes + 0.01 * potentials.prior)
    row_scale = np.sqrt(dual_steps / magnitudes.sum(axis=1))
    matrix = (sparse.diags_array(row_scale) @ hinges.matrix @ sparse.diags_array(column_scale)).tocsr()
    transpose = matrix.T

    hinge_weight, offset = hinges.weight / row_scale**2, hinges.offset * row_scale
    dual_slope = hinge_weight / (hinge_weight + 1)
    # The proximal operator of a unary potential is the maximum of two linear functions, clipped.
    prior, weight = potentials.prior * column_scale**2, potentials.weight * column_scale**2
    intercept, upper_bound = weight * (potentials.confidence / column_scale), 1 / column_scale
    slope_above, slope_below = 1 / (prior + 1), 1 / (prior + weight + 1)

    primal, duals = truths / column_scale, duals / row_scale
    extrapolated = primal.copy()
    for _ in range(iteration_count):
        duals += matrix @ extrapolated
        duals += offset
        duals *= dual_slope
        np.maximum(duals, 0, out=duals)

        updated = transpose @ duals
        np.subtract(primal, updated, out=updated)
        below_confidence = np.add(updated, intercept, out=extrapolated)
        below_confidence *= slope_below
        updated *= slope_above
        np.maximum(updated, below_confidence, out=updated)
        np.minimum(np.maximum(updated, 0, out=updated), upper_bound, out=updated)

        np.subtract(updated, primal, out=extrapolated)
        extrapolated += updated
        primal = updated
    return primal * column_scale, duals * row_scale
