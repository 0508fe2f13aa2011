"""Linear layers that multiply in 8-bit integers on x86 CPUs, without calibration data."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# AVX2 adds the products of two adjacent inputs in 16 bits, and saturates. If their weights sum to
# at most this before rounding, it cannot: 255 × (127 + 1) < 2¹⁵.
_MAX_PAIR_SUM = 127
_MIN_SCALE = 1e-12


class Int8Linear(nn.Module):
    """An inference-only ``nn.Linear`` with one scale per output channel and one per input row.

    A row's result does not depend on the other rows, and no input is clipped.

    Args:
        weight: The (out_features, in_features) weight.
        bias: The (out_features,) bias, or None.

    Example:
        >>> layer = Int8Linear(torch.tensor([[1.0, -1.0]]), None)
        >>> layer(torch.tensor([[5.0, 2.0]])).round()
        tensor([[3.]])
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
        bounds = torch.maximum(pairs.sum(dim=2).abs().amax(dim=1), weight.abs().amax(dim=1))
        self._scales = (bounds / _MAX_PAIR_SUM).clamp(min=_MIN_SCALE)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        integers = (weight / self._scales[:, None]).round()
        self._weight = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        # Multiplied by a row's minimum and by 1, respectively.
        bias = torch.zeros(len(weight)) if bias is None else bias
        self._offsets = torch.stack([integers.sum(dim=1) * self._scales, bias])

    def forward(self, inputs: Tensor) -> Tensor:
        """Return (..., out_features) for float32 ``inputs`` of shape (..., in_features)."""
        rows = inputs.flatten(0, -2)
        minima = rows.amin(dim=1, keepdim=True)
        scales = (rows.amax(dim=1, keepdim=True) - minima).div_(255).clamp_(min=_MIN_SCALE)
        # The conversion to uint8 truncates, so half a step is added.
        integers = (rows - (minima - scales / 2)).mul_(scales.reciprocal()).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            *(integers, 1.0, 0),
            *(self._weight, self._scales, self._zero_points, None),
            *(1.0, 0, torch.float, 'none', [], ''),  # A float32 output without an activation.
        )
        outputs = products.mul_(scales).addmm_(F.pad(minima, (0, 1), value=1), self._offsets)
        return outputs.view(*inputs.shape[:-1], -1)


def quantize_after_norm(norm: nn.LayerNorm, linear: nn.Linear) -> Int8Linear:
    """Return ``linear`` in 8 bits, and change ``norm`` so that their composition is preserved.

    A few channels of a transformer's norm have large weights, and would use up the inputs' range.
    The norm keeps only the square root of each weight. The rest and the bias move into ``linear``.
    """
    factors = norm.weight.abs().sqrt()
    bias = linear.bias
    if norm.bias is not None:
        bias = linear(norm.bias)
        norm.bias = nn.Parameter(torch.zeros_like(norm.bias))
    norm.weight = nn.Parameter(norm.weight.sign() * factors)
    return Int8Linear(linear.weight * factors, bias)
