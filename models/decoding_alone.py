"""A study's decoder from the VAE alone, for decoding away from where the snapshots were made."""

from pathlib import Path

import torch
from diffusers.utils import logging

from trajprobe.models.catalog import Model, Sampling
from trajprobe.models.decoding import Decoder
from trajprobe.models.errors import first_line
from trajprobe.models.fast.choice import Speed
from trajprobe.models.fast.support import Compiler, Say
from trajprobe.models.loading import import_quietly


def load_decoder(model: Model, folder: Path, sampling: Sampling, device: str, speed: Speed, say: Say) -> Decoder:
    """Reads `folder/vae` only, and gives the pixels that a generator's decoder gives with these settings."""
    if not (folder / "vae" / "config.json").is_file():  # Diffusers would take a missing folder for a hub name
        raise ValueError(f"{folder} holds no VAE: vae/config.json is missing")
    import_quietly()
    from trajprobe.models.families import find_family

    family, verbosity = find_family(model.family), logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)  # it logs what it then raises
    try:
        adapter = family.load_decoding(folder, sampling, device)
    except Exception as error:  # safetensors and the configuration's reader have exceptions of their own
        raise ValueError(f"cannot load {model.name}'s VAE from {folder}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
    half = getattr(torch, sampling.dtype).itemsize < 4
    decoder = Decoder(adapter, stock=speed.stock, half=half, compiler=Compiler(bool(speed.compile), say), say=say)
    decoder.at_once = model.decode_batch
    return decoder
