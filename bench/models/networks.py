"""The four networks, at their real sizes for the benchmark and small for the tests."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Network:
    module: Any
    inputs: tuple[Tensor, ...]

    def export(self, path: Path, **options: Any) -> Path:
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(self.module.eval(), self.inputs, path, verbose=False, **options)
        return path


def randomised(module: Any) -> Any:
    """A fresh norm has weights of 1 and 0, which would hide a fault in applying them."""
    for name, values in module.state_dict().items():
        if values.dim() == 1:
            is_scale = name.endswith(("weight", "running_var"))
            values.uniform_(*((0.5, 1.5) if is_scale else (-0.5, 0.5)))
    return module


def resnet(real: bool) -> Network:
    import timm

    if real:
        module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    else:
        narrow = {"channels": (16, 16, 24, 32), "num_classes": 10}
        module = randomised(timm.create_model("resnet18", **narrow))
    return Network(module, (torch.randn(1, 3, *[224 if real else 40] * 2),))


def vit(real: bool) -> Network:
    """A block of ViT-B/16."""
    from timm.models.vision_transformer import Block

    batch, tokens, width, heads = (1, 197, 768, 12) if real else (2, 26, 48, 3)
    module = randomised(nn.Sequential(Block(width, heads, qkv_bias=True)))
    return Network(module, (torch.randn(batch, tokens, width),))


class LlamaLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, **sizes: Any) -> None:
        from transformers.models.llama import modeling_llama as llama

        super().__init__()
        self.config = llama.LlamaConfig(**sizes)
        self.layer = llama.LlamaDecoderLayer(self.config, 0)
        self.angles = llama.LlamaRotaryEmbedding(self.config)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.shape[1]
        angles = self.angles(x, torch.arange(tokens)[None])
        mask = torch.full((tokens, tokens), torch.finfo(x.dtype).min, dtype=x.dtype).triu(1)
        # The other kind of attention is causal without being told.
        eager = self.config._attn_implementation == "eager"
        return self.layer(x, mask[None, None] if eager else None, position_embeddings=angles)


def llama(real: bool, attention: str = "sdpa") -> Network:
    """A decoder layer of Llama 3.2 1B, on a prompt."""
    batch, tokens, width, inner = (1, 512, 2048, 8192) if real else (2, 26, 64, 80)
    module = LlamaLayer(
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=32 if real else 4,
        num_key_value_heads=8 if real else 2,
        attn_implementation=attention,
    )
    return Network(randomised(module), (torch.randn(batch, tokens, width),))


class DitBlock(nn.Module):  # type: ignore[misc]
    """Peebles and Xie, arXiv:2212.09748, with adaLN."""

    def __init__(self, width: int, heads: int) -> None:
        from timm.layers import Attention, Mlp

        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=False, eps=1e-6)
        self.attention = Attention(width, heads, qkv_bias=True)
        self.mlp = Mlp(width, 4 * width, act_layer=lambda: nn.GELU("tanh"))
        self.conditioning = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        six = [part.unsqueeze(1) for part in self.conditioning(condition).chunk(6, dim=1)]
        for branch, (shift, scale, gate) in ((self.attention, six[:3]), (self.mlp, six[3:])):
            x = x + gate * branch(self.norm(x) * (1 + scale) + shift)
        return x


def dit(real: bool) -> Network:
    """A block of DiT-XL/2, for an image of 256 by 256."""
    batch, tokens, width, heads = (1, 256, 1152, 16) if real else (2, 26, 48, 3)
    inputs = (torch.randn(batch, tokens, width), torch.randn(batch, width))
    return Network(randomised(DitBlock(width, heads)), inputs)


NETWORKS: dict[str, Callable[[bool], Network]] = {
    "resnet-18": resnet,
    "vit-block": vit,
    "llama-layer": llama,
    "dit-block": dit,
}
