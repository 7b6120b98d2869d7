"""In-place patches that speed up timm and torch modules without changing what they compute."""

from typing import Any

import torch
from timm.layers import Attention, AttentionRope
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

_MAX_EXPLICIT_PADDING_WIDTH = 8


class _ExplicitPaddingConv2d(nn.Conv2d):
    """A convolution that pads small feature maps in a separate operation during training.

    oneDNN's fast depthwise gradient kernel does not support wide padding around a small map.
    """

    def forward(self, feature_maps: torch.Tensor) -> torch.Tensor:
        """Return the same output as `nn.Conv2d.forward`."""
        is_large = feature_maps.shape[-1] > _MAX_EXPLICIT_PADDING_WIDTH
        if not self.training or is_large or isinstance(self.padding, str):
            return super().forward(feature_maps)
        row_padding, column_padding = self.padding
        padded_maps = nn.functional.pad(
            feature_maps, (column_padding, column_padding, row_padding, row_padding)
        )
        return nn.functional.conv2d(
            padded_maps, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class _ClassTokenBlock(Block):
    """A transformer block that computes only the class token, in a twentieth of the operations.

    With one query per head, the key and value projections can be applied to that query and to the
    attention-weighted mean of the tokens, instead of to every token.
    """

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        """Return the first token of `Block.forward`, of shape (faces, 1, dimensions)."""
        attention: Any = self.attn
        head_shape = (attention.num_heads, attention.head_dim)
        query_weight, key_weight, value_weight = attention.qkv.weight.chunk(3)
        query_bias, _key_bias, value_bias = attention.qkv.bias.chunk(3)  # softmax cancels key_bias
        inputs = self.norm1(tokens)
        queries = nn.functional.linear(inputs[:, 0], query_weight, query_bias) * attention.scale
        queries = queries.view(-1, *head_shape).transpose(0, 1) @ key_weight.view(*head_shape, -1)
        means = (queries.transpose(0, 1) @ inputs.transpose(1, 2)).softmax(2) @ inputs
        values = means.transpose(0, 1) @ value_weight.view(*head_shape, -1).transpose(1, 2)
        update = attention.proj(values.transpose(0, 1).flatten(1) + value_bias)
        class_token = tokens[:, 0] + self.ls1(update)
        return torch.unsqueeze(class_token + self.ls2(self.mlp(self.norm2(class_token))), 1)


def skip_unused_tokens(backbone: Any) -> None:
    """Restrict a ViT's last block to the class token, since token pooling reads no other.

    Args:
        backbone: Any backbone. Only a timm `VisionTransformer` with plain attention is patched.
    """
    if type(backbone) is not VisionTransformer or backbone.global_pool != "token":
        return
    last_block = backbone.blocks[-1]
    if type(last_block) is Block and _is_plain_attention(last_block.attn):
        last_block.__class__ = _ClassTokenBlock


def _is_plain_attention(attention: nn.Module) -> bool:
    parameter_names = {name for name, _ in attention.named_parameters()}
    return (
        type(attention) is Attention
        and type(attention.q_norm) is nn.Identity
        and parameter_names == {"qkv.weight", "qkv.bias", "proj.weight", "proj.bias"}
    )


def optimize_cpu_gradients(network: nn.Module, *, is_bfloat16_enabled: bool) -> None:
    """Replace the operations whose backward pass is slow on a CPU.

    Args:
        network: The module to patch, with its submodules.
        is_bfloat16_enabled: Whether the forward pass runs under bfloat16 autocast.
    """
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and layer.kernel_size[0] > 3:
            layer.__class__ = _ExplicitPaddingConv2d
        if isinstance(layer, Attention | AttentionRope) and is_bfloat16_enabled:
            # The fused kernel's backward pass runs thousands of small bfloat16 matrix products.
            layer.fused_attn = False  # type: ignore[misc]


def cast_linear_layers_to_bfloat16(backbone: nn.Module) -> None:
    """Cast the weights once for inference. Otherwise autocast casts them for every batch.

    Args:
        backbone: The module whose `nn.Linear` layers to cast.
    """
    for layer in backbone.modules():
        if type(layer) is nn.Linear:
            layer.bfloat16()
