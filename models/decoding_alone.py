"""A study's decoder from the VAE alone, for decoding away from where the snapshots were made."""

from pathlib import Path

import torch
from diffusers.utils import logging

from trajprobe.models.catalog import Model, Sampling
from trajprobe.models.decoding import Decoder
from trajprobe.models.errors import first_line
from trajprobe.models.families import FAMILIES
from trajprobe.models.fast.choice import Speed
from trajprobe.models.fast.support import Compiler, Say


def load_decoder(model: Model, folder: Path, sampling: Sampling, device: str, speed: Speed, say: Say) -> Decoder:
    """Reads `folder/vae` only, and gives the pixels that a generator's decoder gives with these settings."""
    if not (folder / "vae" / "config.json").is_file():  # Diffusers would take a missing folder for a hub name
        raise ValueError(f"{folder} holds no VAE: vae/config.json is missing")
    family, verbosity, bars = FAMILIES[model.family], logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        adapter = family.around(family.load_vae(folder, device).to(device))
    except Exception as error:  # safetensors and the configuration's reader have exceptions of their own
        raise ValueError(f"cannot load {model.name}'s VAE from {folder}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
    half = getattr(torch, sampling.dtype).itemsize < 4
    decoder = Decoder(adapter, stock=speed.stock, half=half, compiler=Compiler(bool(speed.compile), say), say=say)
    decoder.at_once = model.decode_batch
    return decoder
