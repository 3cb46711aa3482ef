"""Know when memory has run out, and make room."""

import gc
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from trajprobe.models.ram import main_memory

_SPARE_RAM = 10e9  # bytes, for a sample's videos and tiles while the parts are in main memory
_SIGNS = (
    "out of memory",  # the CUDA runtime and driver, Triton and MPS
    "DefaultCPUAllocator",
    "std::bad_alloc",
    "_ALLOC_FAILED",  # cuBLAS, and cuDNN 8
    "_ALLOCATION_FAILED",  # cuDNN 9
    "unable to find an engine",  # PyTorch passes over each cuDNN plan that runs out of memory, and then says this
)


def is_out_of_memory(error: BaseException) -> bool:
    """Only PyTorch's GPU allocator has an exception class for it."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)


def free_caches() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def movable(parts: list[Any], device: torch.device) -> list[Any]:
    """The parts that lie whole on this GPU, with nothing else placing them, as far as main memory can hold them."""
    chosen, free = [], main_memory().free - _SPARE_RAM
    for part in parts if device.type != "cpu" else []:
        tensors = _tensors(part)
        hooked = any(vars(module).keys() & {"_hf_hook", "_diffusers_hook"} for module in part.modules())
        if hooked or getattr(part, "is_quantized", False) or any(one.device != device for one in tensors):
            continue
        if (size := sum(one.nbytes for one in tensors)) <= free:
            chosen.append(part)
            free -= size
    return chosen


@contextmanager
def moved_off(parts: list[Any], device: torch.device) -> Iterator[None]:
    """While open, the movable parts are in main memory."""
    parts = movable(parts, device)
    try:
        for part in parts:
            torch.nn.Module.to(part, "cpu")  # Diffusers' own `to` adds warnings
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # they hold tensors where the parts must go
        raise
    finally:
        free_caches()
        for part in parts:
            torch.nn.Module.to(part, device)


@contextmanager
def visiting(model: torch.nn.Module, layers: Iterable[torch.nn.Module], device: torch.device) -> Iterator[None]:
    """While open, a model in main memory works on the device. Each of its `layers` is there only while it runs."""
    layers = list(layers)
    in_layers = {tensor for layer in layers for tensor in _tensors(layer)}
    with ExitStack() as visit, ExitStack() as running:
        _lend([tensor for tensor in _tensors(model) if tensor not in in_layers], device, visit)
        for layer in layers:
            visit.enter_context(layer.register_forward_pre_hook(lambda own, _: _lend(_tensors(own), device, running)))
            visit.enter_context(layer.register_forward_hook(lambda *_: running.close()))
        yield


def _tensors(module: torch.nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


def _lend(tensors: list[torch.Tensor], device: torch.device, until: ExitStack) -> None:
    """The originals stay where they are, so nothing is copied back."""
    for tensor in tensors:
        until.callback(setattr, tensor, "data", tensor.data)
        tensor.data = tensor.data.to(device)
