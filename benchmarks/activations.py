"""The memory that recording every layer takes, against keeping the hidden states, for Wan 2.2 A14B at 480p.

    python benchmarks/activations.py

One real block takes a CPU core minutes at this size. So each of the 40 returns the same random hidden state, of the
real size, and all that is measured is the recording's own.
"""

import torch
from diffusers import UniPCMultistepScheduler, WanPipeline, WanTransformer3DModel
from meters import GPU, peak, timed

from trajprobe.models.activations import activations

LATENTS, TOKENS, WIDTH, LAYERS = (1, 16, 21, 60, 104), 21 * 30 * 52, 5120, 40
DEVICE = "cuda" if GPU else "cpu"


def pipeline(transformer):
    scheduler = UniPCMultistepScheduler()
    scheduler.set_timesteps(1)
    return WanPipeline(tokenizer=None, text_encoder=None, vae=None, scheduler=scheduler, transformer=transformer)


def main():
    with torch.device("meta"):
        transformer = WanTransformer3DModel(num_layers=LAYERS)
        latents = torch.empty(LATENTS)
    states = torch.randn(1, TOKENS, WIDTH, dtype=torch.bfloat16, device=DEVICE)
    for block in transformer.blocks:
        block.forward = lambda: states
    transformer.forward = lambda hidden_states: [block() for block in transformer.blocks]
    with activations(pipe := pipeline(transformer)) as maps:
        ours = peak(lambda: transformer(hidden_states=latents))
        pipe.scheduler.set_timesteps(1)
        _, seconds = timed(lambda: transformer(hidden_states=latents))
    kept = LAYERS * states.nbytes
    print(f"Maps of {maps.at(1, 0).shape} on {DEVICE}: {maps.at(1, 0).nbytes / 1e6:.1f} MB, in {seconds:.2f} s a step")
    print(f"Peak while recording: {ours / 1e6:.0f} MB, or 1/{kept / ours:.0f} of {kept / 1e9:.1f} GB of hidden states")


if __name__ == "__main__":
    main()
