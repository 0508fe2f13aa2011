"""In-place inference optimizations of timm's vision transformers. Other modules are unchanged."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from mmpll.features.int8 import Int8Linear, quantize_after_norm


def skip_unused_tokens(backbone: nn.Module) -> None:
    """Make the last block compute only the class token, where the pooling reads no other."""
    for model in _find_transformers(backbone):
        if model.global_pool == 'token' and model.attn_pool is None:
            model.blocks[-1] = _ClassTokenBlock(model.blocks[-1])


def quantize_transformers(backbone: nn.Module) -> None:
    """Replace the four linear layers of each block with ``Int8Linear``."""
    for model in _find_transformers(backbone):
        for block in model.blocks:
            attention, mlp = block.attn, block.mlp
            attention.qkv = quantize_after_norm(block.norm1, attention.qkv)
            attention.proj = Int8Linear(attention.proj.weight, attention.proj.bias)
            mlp.fc1 = quantize_after_norm(block.norm2, mlp.fc1)
            mlp.fc2 = Int8Linear(mlp.fc2.weight, mlp.fc2.bias)


def has_transformer(backbone: nn.Module) -> bool:
    """Return whether the functions of this module apply to ``backbone``."""
    return any(True for _ in _find_transformers(backbone))


def _find_transformers(backbone: nn.Module) -> Iterator[Any]:
    """Yield each ``VisionTransformer`` that consists of standard blocks."""
    models = [module for module in backbone.modules() if hasattr(module, 'pretrained_cfg')]
    if not models:  # Importing timm takes 1 s.
        return
    from timm.layers import Attention, Mlp
    from timm.models.vision_transformer import Block, VisionTransformer

    def is_standard(block: Any) -> bool:
        return (
            type(block) in (Block, _ClassTokenBlock)
            and (type(block.attn), type(block.mlp)) == (Attention, Mlp)
            and block.attn.gate is None
            and all(isinstance(norm, nn.LayerNorm) for norm in (block.norm1, block.norm2))
            # LoRA replaces them.
            and all(
                type(layer) is nn.Linear
                for layer in (block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2)
            )
        )

    for model in models:
        if type(model) is VisionTransformer and all(map(is_standard, model.blocks)):
            yield model


class _ClassTokenBlock(nn.Module):
    """A block that attends to all tokens, and returns only the first."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm1, self.attn, self.ls1 = block.norm1, block.attn, block.ls1
        self.norm2, self.mlp, self.ls2 = block.norm2, block.mlp, block.ls2

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens[:, :1] + self.ls1(self.attn(self.norm1(tokens))[:, :1])
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))
