"""A basis in which correlated columns are independent, and the L2 penalty is still separable."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.conditioning import (
    column_moments,
    common_columns,
    is_like_text,
    row_blocks,
)
from parsgd.problem.risk import once_per_risk
from parsgd.problem.risk_on_rows import RiskOnRows

MOST_COLUMNS = 1000  # the work for each row grows with the square of their number
_FLATTEST = 0.1  # an eigenvalue of the correlation matrix below this slows SGD tenfold
_LOST_IN_PRODUCTS = 1e-10
_ROWS_PER_COLUMN = 8  # with fewer, a sample of independent columns would look correlated


class Rotation(NamedTuple):
    """The new columns are x[columns] @ basis, and their weights are inverse @ w[columns]."""

    columns: Array
    basis: Array  # orthonormal, except in directions whose penalty is lost to rounding anyway
    inverse: Array
    scale: Array  # the root of each new column's variance plus l2


@once_per_risk
def are_correlated(risk: RiskOnRows) -> bool:
    """Whether a combination of the columns varies so little that SGD would hardly learn it."""
    if not risk.model.is_plain:
        return False
    if risk.rows.stream.moments is not None and risk.rows.stream.covariance is None:
        return False
    columns = common_columns(risk.rows)
    if not 2 <= columns.size <= MOST_COLUMNS or is_like_text(risk.rows):
        return False
    if risk.rows.bends is not None:  # a sample would miss the few rows that may bend
        return True
    rows = risk.sampled_rows(least=_ROWS_PER_COLUMN * columns.size)
    center = column_moments(risk.rows, risk.rows.data.intercept, rows).center[columns]
    _, sizes, _, noise = _spectrum(risk, columns, center, rows, 0.0)
    return bool(((sizes > noise) & (sizes < _FLATTEST)).any())


def find_rotation(risk: RiskOnRows, center: Array, l2: float) -> Rotation:
    """The eigenvectors of the covariance.

    Taken directly, those of small columns would drown in the rounding of large ones. So the
    standardised columns are whitened first, and then turned until the penalty is diagonal too.
    """
    columns = common_columns(risk.rows)
    rows = np.arange(risk.rows.y.size)
    scale, sizes, directions, noise = _spectrum(risk, columns, center[columns], rows, l2)
    # A column that is the sum of others leaves a direction of mere rounding, which is not enlarged.
    roots = np.sqrt(np.where(sizes > noise, sizes, 1))
    whitening = directions / roots / scale[:, None]
    turn = np.linalg.svd(whitening)[2].T
    basis, inverse = whitening @ turn, turn.T @ (directions * roots * scale[:, None]).T
    lengths = np.linalg.norm(basis, axis=0)
    return Rotation(columns, basis / lengths, inverse * lengths[:, None], 1 / lengths)


def _covariance(
    risk: RiskOnRows, columns: Array, center: Array, rows: Array, basis: Array | None = None
) -> Array:
    """That of the columns, or of their combinations in `basis`."""
    weights, products, total = risk.rows.curvature_weights, 0.0, 0.0
    for block in row_blocks(risk.rows, rows):
        X = risk.rows.matrix(block)
        X = (X[:, columns].toarray() if sp.issparse(X) else X) - center
        X = X if basis is None else X @ basis
        if weights.size:
            X *= np.sqrt(weights[block], dtype=float)[:, None]
        products += X.T @ X
        total += weights[block].sum(dtype=float) if weights.size else block.size
    return risk.rows.total(products) / (risk.rows.total(total) or 1)


def _spectrum(
    risk: RiskOnRows, columns: Array, center: Array, rows: Array, l2: float
) -> tuple[Array, Array, Array, float]:
    """Of the covariance plus l2: each column's scale, the eigenvalues and eigenvectors in those
    units, and the eigenvalue that rounding can make."""
    known = risk.rows.stream.covariance
    matrix = _covariance(risk, columns, center, rows) if known is None else known
    matrix = matrix + l2 * np.eye(columns.size)
    epsilon = np.finfo(risk.dtype).eps
    varies = np.diag(matrix) > (max(epsilon, 1e-14) * center) ** 2
    scale = np.sqrt(np.where(varies, np.diag(matrix), 1))
    sizes, directions = np.linalg.eigh(matrix / scale / scale[:, None] * np.outer(varies, varies))
    noise = float(np.mean((epsilon * center / scale * varies) ** 2))
    is_flat = sizes < _LOST_IN_PRODUCTS
    if known is not None or not is_flat.any():
        return scale, sizes, directions, noise + 1e-13 * scale.size
    # Products of the columns lose a combination that varies far less than they do, such as the
    # time between two timestamps. So those combinations are formed first, and measured again.
    basis = directions[:, is_flat] * (varies / scale)[:, None]
    flat = _covariance(risk, columns, center, rows, basis) + l2 * basis.T @ basis
    sizes[is_flat], turn = np.linalg.eigh(flat)
    directions[:, is_flat] = directions[:, is_flat] @ turn
    return scale, sizes, directions, noise + scale.size * max(epsilon**2, 1e-21)
