"""Wan's transformer blocks with fewer passes over memory, and the 5B's timesteps by frame instead of by token."""

import math
from collections.abc import Callable
from typing import Any

import torch
from diffusers.hooks import HookRegistry, ModelHook
from diffusers.models.attention_dispatch import dispatch_attention_fn
from torch.nn import functional

from trajprobe.models.fast.heads import Rotary, rotate, split_heads


def install(transformer: Any, compiled: Callable[[Any], Any]) -> None:
    forward = compiled(_block)
    for block in transformer.blocks:
        block.attn1.set_processor(_self_attention)
        HookRegistry.check_if_exists_or_initialize(block).register_hook(_Block(forward), "trajprobe")
    HookRegistry.check_if_exists_or_initialize(transformer.condition_embedder).register_hook(_Timesteps(), "trajprobe")


class _Timesteps(ModelHook):
    """The 5B gives each token a timestep. Embed one for each of the equal groups that share one: its frames."""

    def new_forward(self, _: Any, timestep: torch.Tensor, *texts: Any, timestep_seq_len: int | None) -> Any:
        if timestep_seq_len is None:
            return self.fn_ref.original_forward(timestep, *texts)
        group = math.gcd(timestep_seq_len, *timestep.unique_consecutive(return_counts=True)[1].tolist())
        embedded, *others = self.fn_ref.original_forward(
            timestep[::group], *texts, timestep_seq_len=timestep_seq_len // group
        )
        return embedded.repeat_interleave(group, 1), *others  # the first is for the output layer, which is Diffusers'


class _Block(ModelHook):
    def __init__(self, forward: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self._forward = forward

    def new_forward(
        self, block: Any, x: torch.Tensor, text: torch.Tensor, time: torch.Tensor, rotary: Rotary
    ) -> torch.Tensor:
        modulation = block.scale_shift_table + time.float().view(len(x), -1, *time.shape[-2:])
        groups = x.unflatten(1, (modulation.shape[1], -1))
        return self._forward(block, groups, text, modulation, rotary).flatten(1, 2)


def _block(block: Any, x: torch.Tensor, text: torch.Tensor, modulation: torch.Tensor, rotary: Rotary) -> torch.Tensor:
    """`x` is (batch, groups, tokens, channels). Norms and gates are in float32, as in Diffusers."""
    shift, scale, gate, feed_shift, feed_scale, feed_gate = modulation.split(1, 2)

    def modulated(norm: Any, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(shift, norm(x.float()), 1 + scale).type_as(x).flatten(1, 2)

    attended = block.attn1(modulated(block.norm1, scale, shift), None, None, rotary)
    x = torch.addcmul(x, attended.view_as(x), gate).type_as(x)
    x = x + block.attn2(block.norm2(x).flatten(1, 2), text, None, None).view_as(x)
    widen, _, narrow = block.ffn.net
    fed = narrow(_gelu(widen.proj(modulated(block.norm3, feed_scale, feed_shift))))
    return torch.addcmul(x, fed.view_as(x), feed_gate).type_as(x)


def _gelu(x: torch.Tensor) -> torch.Tensor:
    """The tanh form. As a sigmoid it takes a third of the time on a CPU, but half precision would round each pass."""
    if not x.is_cpu or x.dtype != torch.float32:
        return functional.gelu(x, approximate="tanh")
    slope = math.sqrt(8 / math.pi)
    return torch.addcmul(x.new_full((), slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)


def _self_attention(attention: Any, x: torch.Tensor, text: None, mask: None, rotary: Rotary) -> torch.Tensor:
    query = rotate(split_heads(attention, attention.norm_q(attention.to_q(x))), rotary)
    key = rotate(split_heads(attention, attention.norm_k(attention.to_k(x))), rotary)
    return attention.to_out[0](dispatch_attention_fn(query, key, split_heads(attention, attention.to_v(x))).flatten(2))
