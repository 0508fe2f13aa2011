"""The classifier that is trained on the resolved labels: a perceptron with one hidden layer."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from mmpll.estimator.numerics import softmax

HIDDEN_CHANNELS = 500
_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 1.0
# Dropout on the inputs is proportionally lower for fewer features, which are less redundant.
_MAX_DROPOUT, _MAX_DROPOUT_FEATURES = 0.45, 200
# The number of epochs gives about this many steps, within the following range.
_STEP_COUNT = 500
_MIN_EPOCHS, _MAX_EPOCHS = 3, 40
# Every tenth row joins training at this fraction of the steps, once its logits have been recorded.
_CALIBRATION_STRIDE, _CALIBRATION_PROGRESS = 10, 0.65
_MAX_CALIBRATION_ROWS = 300


@dataclass(frozen=True, eq=False)
class Network:
    """Standardization, then linear layers with a ReLU between them.

    Attributes:
        mean: (D,) mean of each feature.
        scale: (D,) divisor of each centered feature.
        layers: The (outputs, inputs) weight and the (outputs,) bias of each layer.
        losses: The mean training loss of each epoch.
    """

    mean: np.ndarray
    scale: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]
    losses: list[float]

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the (N, C) logits of (N, D) features."""
        # In float32, a row's result would depend on the other rows through the rounding.
        values = (features.astype(np.float64) - self.mean) / self.scale
        for index, (weight, bias) in enumerate(self.layers):
            values = (values.clip(min=0) if index else values) @ weight.T + bias
        return values

    def adjust_logits(self, offset: np.ndarray, factor: float) -> 'Network':
        """Return a copy whose logits are ``factor * (logits + offset)``."""
        weight, bias = self.layers[-1]
        return replace(
            self, layers=[*self.layers[:-1], (factor * weight, factor * (bias + offset))]
        )


def choose_epoch_count(row_count: int) -> int:
    """Return the default number of epochs for ``row_count`` training rows."""
    epochs = round(_STEP_COUNT * _choose_batch_size(row_count) / row_count)
    return min(_MAX_EPOCHS, max(_MIN_EPOCHS, epochs))


def _choose_batch_size(row_count: int) -> int:
    return min(_BATCH_SIZE, max(16, row_count // 8))


def compute_standardization(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (D,) mean and standard deviation, with 1 in place of a deviation of 0."""
    sample = features[:: max(1, len(features) // 20_000)].astype(np.float64)
    is_constant = sample.min(axis=0) == sample.max(axis=0)
    return sample.mean(axis=0), np.where(is_constant, 1, sample.std(axis=0))


def train_network(
    features: np.ndarray,
    posterior: np.ndarray,
    labels: np.ndarray,
    hidden_channels: int,
    epochs: int,
    seed: int,
) -> tuple[Network, np.ndarray]:
    """Train with AdamW and dropout. The global random generators are not affected.

    Args:
        features: (N, D) feature vectors.
        posterior: (N, C) float32 class probabilities, which are the targets.
        labels: (N,) class ids. One that is not its row's most probable class gets half the weight.
        hidden_channels: The size of the hidden layer, or 0 for a linear classifier.
        epochs: The number of passes over the rows.
        seed: The seed of the initialization, the shuffling and the dropout.

    Returns:
        The network, and its logits for a few rows that it had not yet been trained on.
    """
    import torch  # Deferred, because prediction and `resolve_labels` do not need it.
    from torch import nn

    (row_count, feature_dim), class_count = features.shape, posterior.shape[1]
    mean, scale = compute_standardization(features)
    rng, batch_count = (
        np.random.default_rng(seed),
        math.ceil(row_count / _choose_batch_size(row_count)),
    )
    is_withheld = np.zeros(row_count, bool)
    is_withheld[rng.permutation(row_count)[::_CALIBRATION_STRIDE][:_MAX_CALIBRATION_ROWS]] = True
    keep_rate = 1 - _MAX_DROPOUT * min(1, feature_dim / _MAX_DROPOUT_FEATURES)
    # Without a hidden layer, few features need larger weights for the same logits.
    speedup = 1 if hidden_channels else max(1, _MAX_DROPOUT_FEATURES / feature_dim)

    def standardize(rows: np.ndarray) -> np.ndarray:
        return ((features[rows] - mean) / scale).astype(np.float32)

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        hidden = [nn.Linear(feature_dim, hidden_channels), nn.ReLU()] if hidden_channels else []
        model = nn.Sequential(
            *hidden, nn.Linear(hidden_channels or feature_dim, class_count)
        ).float()
        optimizer = torch.optim.AdamW(
            model.parameters(), weight_decay=_WEIGHT_DECAY / speedup, fused=True
        )
        losses, withheld_logits = np.zeros(epochs), np.empty(0)
        for epoch in range(epochs):
            for index, rows in enumerate(np.array_split(rng.permutation(row_count), batch_count)):
                progress = (epoch + (index + 1) / batch_count) / epochs
                if progress > _CALIBRATION_PROGRESS and is_withheld.any():
                    inputs = standardize(np.flatnonzero(is_withheld))
                    withheld_logits = model(torch.from_numpy(inputs)).detach().numpy()
                    is_withheld[:] = False
                rows = rows[~is_withheld[rows]]
                inputs = standardize(rows) / keep_rate
                inputs *= rng.random(inputs.shape, np.float32) < keep_rate  # Faster than torch's.
                targets = posterior[rows]
                contested = np.flatnonzero(targets.argmax(axis=1) != labels[rows])
                targets[contested, labels[rows[contested]]] += 1
                targets[contested] /= 2
                loss = nn.functional.cross_entropy(
                    model(torch.from_numpy(inputs)), torch.from_numpy(targets)
                )
                factor = min(10 * progress, (1.01 + math.cos(math.pi * progress)) / 2)
                optimizer.param_groups[0]['lr'] = _LEARNING_RATE * speedup * factor
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses[epoch] += loss.item() / batch_count
    parameters = [parameter.detach().numpy() for parameter in model.parameters()]
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    return Network(mean, scale, layers, losses.tolist()), withheld_logits


def fit_confidence_scale(logits: np.ndarray, accuracy: float) -> float:
    """Return the factor on ``logits`` that makes their mean confidence equal to ``accuracy``."""

    def compute_gap(log_scale: float) -> float:
        return abs(softmax(math.exp(log_scale) * logits).max(axis=1).mean() - accuracy)

    best = minimize_scalar(compute_gap, bounds=(-2, 2), method='bounded', options={'xatol': 0.02})
    return math.exp(best.x)
