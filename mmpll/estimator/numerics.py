"""Row-wise operations on (rows, classes) arrays."""

import numpy as np

# Smaller probabilities would be denormal in float32, which slows matrix products a hundredfold.
MIN_LOG_PROBABILITY = -40.0
_SAMPLE_ELEMENTS, _MIN_SAMPLE_SIZE = 2**18, 300


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of each row, with a floor that keeps every probability positive."""
    values = logits - logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(values, MIN_LOG_PROBABILITY, out=values), out=values)
    values /= values.sum(axis=1, keepdims=True)
    return values


def sample_indices(indices: np.ndarray, class_count: int) -> np.ndarray:
    """Return a reproducible, sorted sample of ``indices``, which is smaller for more classes."""
    max_count = max(_MIN_SAMPLE_SIZE, _SAMPLE_ELEMENTS // class_count)
    if len(indices) <= max_count:
        return indices
    # A fixed stride could coincide with a period in the order of the rows.
    return np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))
