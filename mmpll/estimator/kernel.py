"""The basis in which kernel ridge regression is one projection."""

import numpy as np
from scipy import linalg

from mmpll.estimator.annotations import build_membership
from mmpll.estimator.network import compute_standardization

# Above this number of landmarks, the ridge penalty falls from 1 in inverse proportion.
_DEFAULT_LANDMARKS = 1000
_LANDMARKS_PER_CLASS, _MAX_LANDMARKS = 20, 2000
# Large inputs get fewer landmarks, so that the basis has about this many elements.
_BASIS_ELEMENTS, _MIN_LANDMARKS = 8 * 10**7, 400
_K_MEANS_ITERATIONS, _K_MEANS_ROWS = 2, 20_000
_CHUNK_ROWS = 4096


def normalize_features(features: np.ndarray) -> np.ndarray:
    """Return (N, D + 1) unit vectors: the standardized features and a constant.

    The constant preserves a vector's length, which matters if there are few features.
    """
    mean, scale = compute_standardization(features)
    points = np.ones((len(features), features.shape[1] + 1), np.float32)
    for chunk in _split_rows(len(points)):
        points[chunk, 1:] = (features[chunk] - mean) / scale
        points[chunk] /= np.linalg.norm(points[chunk], axis=1, keepdims=True)
    return points


def compute_basis(points: np.ndarray, class_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the (N, M) matrix P for which P Pᵀ is the hat matrix of kernel ridge regression.

    The kernel is exp(cos − 1), approximated with Nyström's method. The regression has an
    unpenalized intercept. M grows with ``class_count``.
    """
    count = min(_MAX_LANDMARKS, max(_DEFAULT_LANDMARKS, _LANDMARKS_PER_CLASS * class_count))
    count = min(count, max(_MIN_LANDMARKS, _BASIS_ELEMENTS // len(points)))
    landmarks = _select_landmarks(points, count, rng)
    basis = np.empty((len(points), len(landmarks) + 1), np.float32)
    kernel = basis[:, 1:]
    for chunk in _split_rows(len(points)):
        kernel[chunk] = np.exp(points[chunk] @ landmarks.T - 1)
    kernel -= kernel.mean(axis=0, dtype=np.float64).astype(np.float32)
    landmark_kernel = np.exp(landmarks.astype(np.float64) @ landmarks.T - 1)
    penalty = min(1, _DEFAULT_LANDMARKS / len(landmarks))
    gram = penalty * (landmark_kernel + 1e-4 * np.eye(len(landmarks)))
    for chunk in _split_rows(len(points)):
        block = kernel[chunk].astype(
            np.float64
        )  # In float32, the sum may not be positive definite.
        gram += block.T @ block
    whitening = linalg.solve_triangular(linalg.cholesky(gram), np.eye(len(gram))).astype(np.float32)
    for chunk in _split_rows(len(points)):
        kernel[chunk] = kernel[chunk] @ whitening
    basis[:, 0] = len(points) ** -0.5
    return basis


def _select_landmarks(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return all points if there are few, and otherwise the centers of spherical k-means."""
    if len(points) <= count:
        return points
    sample = points[rng.permutation(len(points))[:_K_MEANS_ROWS]]
    centers = sample[:count]
    for _ in range(_K_MEANS_ITERATIONS):
        nearest = (sample @ centers.T).argmax(axis=1)
        centers = build_membership(nearest, count) @ sample + 1e-3 * centers
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    return centers


def _split_rows(row_count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS)]
