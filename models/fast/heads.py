"""What the attention of both transformer families has in common."""

from typing import Any

import torch
from diffusers.models.embeddings import apply_rotary_emb

Rotary = tuple[torch.Tensor, torch.Tensor]


def split_heads(attention: Any, x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(2, (attention.heads, -1))


def rotate(x: torch.Tensor, rotary: Rotary) -> torch.Tensor:
    """The rotary embedding of (batch, tokens, heads, channels), in float32."""
    cos, sin = (table.reshape(x.shape[1], -1).float() for table in rotary)
    if torch.compiler.is_compiling():  # the compiler fuses real arithmetic, but not complex
        return apply_rotary_emb(x, (cos, sin), sequence_dim=1)
    turns = torch.complex(cos[:, None, ::2], sin[:, None, ::2])
    return torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) * turns).flatten(3).type_as(x)
