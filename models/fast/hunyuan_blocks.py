"""HunyuanVideo-1.5's transformer blocks without the padding of the text, and so without a token-by-token mask."""

from collections.abc import Callable
from typing import Any

import torch
from diffusers.hooks import HookRegistry, ModelHook
from diffusers.models.attention_dispatch import dispatch_attention_fn

from trajprobe.models.fast.heads import Rotary, rotate, split_heads

Streams = tuple[torch.Tensor, torch.Tensor]  # video and text


def install(transformer: Any, compiled: Callable[[Any], Any]) -> None:
    forward = compiled(type(transformer.transformer_blocks[0]).forward)
    for index, block in enumerate(transformer.transformer_blocks):
        block.attn.set_processor(_JointAttention())
        hook = _Block(forward, first=index == 0)
        HookRegistry.check_if_exists_or_initialize(block).register_hook(hook, "trajprobe")


class _Block(ModelHook):
    def __init__(self, forward: Callable[..., Streams], *, first: bool) -> None:
        super().__init__()
        self._forward, self._first = forward, first

    def new_forward(
        self,
        block: Any,
        video: torch.Tensor,
        text: torch.Tensor,
        time: torch.Tensor,
        mask: torch.Tensor,
        rotary: Rotary,
    ) -> Streams:
        if self._first:
            (valid,) = mask.unique(dim=0)  # a batch would need prompts of one length
            video, text = video.contiguous(), text[:, valid]
        return self._forward(block, video, text, time, None, rotary)


class _JointAttention:
    def __call__(
        self,
        attention: Any,
        video: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        attention_mask: None,
        image_rotary_emb: Rotary,
    ) -> Streams:
        def joined(project: Any, project_text: Any, norm: Any = None, norm_text: Any = None) -> torch.Tensor:
            own, text = (
                split_heads(attention, project(video)),
                split_heads(attention, project_text(encoder_hidden_states)),
            )
            return torch.cat([rotate(norm(own), image_rotary_emb), norm_text(text)] if norm else [own, text], 1)

        query = joined(attention.to_q, attention.add_q_proj, attention.norm_q, attention.norm_added_q)
        key = joined(attention.to_k, attention.add_k_proj, attention.norm_k, attention.norm_added_k)
        attended = dispatch_attention_fn(query, key, joined(attention.to_v, attention.add_v_proj)).flatten(2)
        tokens = video.shape[1]
        return attention.to_out[0](attended[:, :tokens]), attention.to_add_out(attended[:, tokens:])
