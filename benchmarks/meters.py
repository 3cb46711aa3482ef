"""Ways to measure time, memory and error, on a GPU if there is one."""

import math
import time
import weakref
from itertools import accumulate

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import trajprobe

GPU = torch.cuda.is_available()


def now():
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work):
    """The result, and the seconds it took."""
    began = now()
    return work(), now() - began


def peak(work):
    """The most bytes of tensors that the work adds to those already there."""
    if GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def counted_peak(work):
    """As `peak`, from shapes alone, for work on the meta device. It misses what kernels use internally."""
    live, most = weakref.WeakKeyDictionary(), 0

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            nonlocal most
            result = operation(*args, **kwargs or {})
            for tensors, new in ((args, False), (result, True)):
                for storage in (one.untyped_storage() for one in tree_leaves(tensors) if torch.is_tensor(one)):
                    live.setdefault(storage, storage.nbytes() * new)
            most = max(most, sum(live.values()))
            return result

    with torch.no_grad(), Counter():
        work()
    return most


def capture_share(pipe, call):
    """The time inside `trace`'s hook, as a share of the rest of the call. Whole calls vary by more than that."""
    inner, outer, own_step = [], [], pipe.scheduler.step

    def clocked(step, times):
        def run(*args, **kwargs):
            result, seconds = timed(lambda: step(*args, **kwargs))
            times.append(seconds)
            return result

        return run

    pipe.scheduler.step = clocked(own_step, inner)
    with trajprobe.trace(pipe):
        pipe.scheduler.step = clocked(pipe.scheduler.step, outer)
        _, whole = timed(call)
    del pipe.scheduler.step
    added = sum(outer) - sum(inner)
    return added / (whole - added)


def decibels(video, reference, span=255):
    """Peak signal-to-noise ratio."""
    square = (torch.as_tensor(video).float() - torch.as_tensor(reference).float()).square().mean().item()
    return 10 * math.log10(span**2 / square) if square else math.inf


def relative_error(values, reference):
    return ((values.float() - reference).norm() / reference.norm()).item()
