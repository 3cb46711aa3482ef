"""Workers as a Slurm job array, through submitit. The jobs need nothing of the command that submitted them."""

import math
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import cloudpickle
import submitit
from rich.console import Console

from trajprobe.models import plugins
from trajprobe.models.needs import GB, ram_needed
from trajprobe.probes.launch.children import Children
from trajprobe.probes.launch.engine import Engine, News, watch
from trajprobe.probes.progress import plain_console
from trajprobe.probes.share import Share
from trajprobe.probes.source import fetch_weights
from trajprobe.probes.store import RunFolder, key_of

DEFAULT_MINUTES = 240
WARNING_SECONDS = 60  # before the time limit. Slurm may send it up to a minute earlier still
_LONGEST_POLL = 60
_KEYS = ("_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_OURS = ("job-name", "array", "output", "error", "signal", "time", "partition", "nodes", "ntasks", "ntasks-per-node")
_CAUSES = re.compile(r"^(worker \d+(: stopped| was ended|: Stopping).*|Not requeued.*|slurmstepd: error.*)$", re.M)


@dataclass
class Slurm(Engine):
    count: int
    partition: str | None
    minutes: int
    options: dict[str, str | bool]  # further ones for sbatch
    _request: dict[str, str | bool] = field(default_factory=dict)

    @classmethod
    def asked(cls, count: int, partition: str | None, limit: str | None, options: list[str]) -> Self:
        return cls(count, partition, _minutes(limit) if limit else DEFAULT_MINUTES, dict(map(_option, options)))

    def check(self, share: Share) -> dict[str, str]:
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise ValueError("--slurm needs sbatch, srun and squeue on the PATH; on one machine, use --gpus N alone")
        if re.search(r"[%\\\n]", str(share.root.absolute())):
            raise ValueError(f"Slurm cannot write logs below {share.root.absolute()}; choose a path without % or \\")
        plan, device = share.plan, share.setup.device
        gpu = device != "cpu" and (device or not plan.small or "gpu" in _ask("sinfo", "--format=%G", *self._where))
        # Beside the weights: libraries, compiled kernels, videos on their way to the encoder, and the raters.
        ram = 3 * GB if plan.small else 1.15 * ram_needed(plan.model, plan.settings.sampling.dtype) + 16 * GB
        usual = {
            "gres": "gpu:1" if gpu else None,
            "mem": f"{math.ceil(ram / 2**30)}G",
            "cpus-per-task": "1" if plan.small else "8",
        }
        chosen = {_resource(name) for name in self.options}
        self._request = {name: value for name, value in usual.items() if value and _resource(name) not in chosen}
        self._request |= self.options
        flags = " ".join(f"--{name}" + ("" if value is True else f"={value}") for name, value in self._request.items())
        where = f"in {self.partition}" if self.partition else "in the default partition"
        return {"Workers": f"{self.count} Slurm jobs {where}, {self.minutes} minutes at a time, each with {flags}"}

    def make(self, share: Share, console: Console) -> None:
        run, queue = share.run, _Queue(share.run)
        fetch_weights(run, share.plan)  # compute nodes are often offline
        with run.lock("submitting"):
            if jobs := list(queue.jobs()):
                console.print(f"This run already has {len(jobs)} jobs in Slurm, so none is added.")
            else:
                jobs = self._submit(share, queue.name)
        console.print(
            f"Slurm jobs {', '.join(jobs)}, with logs in {share.root / 'slurm'}. They go on if this command ends; "
            f"run it again to watch and to report. To stop them: scancel --name={queue.name}"
        )
        watch(run, share.todo, console, queue.wait)
        for job in jobs if share.todo.still_open(run) else ():
            log = share.root / "slurm" / f"{job}_0_log.out"
            causes = _CAUSES.findall(log.read_text(errors="replace")) if log.exists() else None
            last = "left no log" if causes is None else causes[-1][0] if causes else f"see {log}"
            console.print(f"Job {job}: {last}")

    def has_queued(self, run: RunFolder) -> bool:
        return not run.has_samples() and bool(_Queue(run).jobs())  # one with samples keeps its settings anyway

    @property
    def _where(self) -> list[str]:
        return [f"--partition={self.partition}"] if self.partition else []

    def _submit(self, share: Share, name: str) -> list[str]:
        count, cpus = min(self.count, len(share.todo)), self._request.get("cpus-per-task")
        executor = submitit.SlurmExecutor(share.root / "slurm", max_num_timeout=10_000)
        executor.update_parameters(
            job_name=name,
            partition=self.partition,
            time=self.minutes,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            ntasks_per_node=1,  # or a job that gets a whole node fills it with copies of its worker
            srun_args=[f"--cpus-per-task={cpus}"] if cpus else [],  # in Slurm 22.05, srun does not inherit it
            additional_parameters={"requeue": True, **self._request},
        )
        shares = [share.seated(rank, count, 1, share.setup.device) for rank in range(count)]
        try:
            with _job_environment():
                return [job.job_id for job in executor.submit_array([_Job(one, self.minutes) for one in shares])]
        except submitit.core.utils.FailedJobError as error:
            raise ValueError(f"Slurm refused the jobs: {error}") from error


@dataclass
class _Job:
    """The worker is a child process, so that this one is always free to answer Slurm's warning."""

    share: Share
    minutes: int

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps((self.share, self.minutes))

    def __setstate__(self, state: bytes) -> None:
        plugins.load()  # first, since the share may refer to their code
        self.share, self.minutes = cloudpickle.loads(state)

    def __call__(self) -> None:
        run, todo, console = self.share.run, self.share.todo, plain_console()
        self._began, self._open = time.monotonic(), len(todo.still_open(run))
        # The child inherits this. Slurm sends it at the start of a pre-empted job's grace time, which is good for work.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with Children([self.share], console.print) as children:
            watch(run, todo, console, children.wait, others=False)
        if children.failed:
            raise SystemExit(1)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit calls this on Slurm's warning, and requeues what it returns. The run folder holds all progress."""
        out_of_time = time.monotonic() - self._began > 60 * self.minutes - WARNING_SECONDS - 120
        if out_of_time and len(self.share.todo.still_open(self.share.run)) == self._open:
            raise SystemExit(f"Not requeued: no sample was finished in {self.minutes} minutes; raise --time.")
        return submitit.helpers.DelayedSubmission(_Job(self.share, self.minutes))


class _Queue:
    """A run's jobs are known by their name, so no list of them can go stale. squeue needs no accounting database."""

    def __init__(self, run: RunFolder) -> None:
        self.name, self._news = f"trajprobe-{key_of(str(run.root.resolve()))[:12]}", News(busy=True)
        self._began = self._next = time.monotonic()

    def jobs(self) -> dict[str, str]:
        lines = _ask("squeue", "--all", "--array", f"--name={self.name}", "--format=%i|%T|%r").splitlines()
        jobs = (line.split("|", 2) for line in lines)
        return {job: state.lower() + ("" if why == "None" else f" ({why})") for job, state, why in jobs}

    def wait(self, seconds: float) -> News:
        time.sleep(seconds)
        if (now := time.monotonic()) >= self._next:
            self._next = now + min((now - self._began) / 20, _LONGEST_POLL)
            try:
                states = Counter(self.jobs().values())
                self._news = News(bool(states), ", ".join(f"{count} {state}" for state, count in states.items()))
            except ValueError as error:  # a busy controller has not lost the jobs
                self._news = News(busy=True, note=str(error))
        return self._news


def _ask(program: str, *options: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    done = subprocess.run([program, "--noheader", *options], capture_output=True, text=True, env=environment)
    if done.returncode:
        raise ValueError(f"{program} failed: {' '.join(done.stderr.split())}")
    return done.stdout


@contextmanager
def _job_environment() -> Iterator[None]:
    """Slurm stores a job's environment. Jobs need no key, and must not take after an allocation that we are in."""
    nested = "SLURM_JOB_ID" in os.environ
    names = [
        name
        for name in os.environ
        if name.endswith(_KEYS) or (nested and name.startswith("SLURM_") and not name.startswith("SLURM_CONF"))
    ]
    withheld = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(withheld)


def _resource(option: str) -> str:
    """Slurm refuses two ways of asking for one thing, such as --mem with --mem-per-gpu."""
    word = option.partition("-")[0]
    return {"gres": "gpus"}.get(option, word) if option != "mem-bind" else option


def _option(text: str) -> tuple[str, str | bool]:
    if not (match := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=(.+))?", text.strip())):
        raise ValueError(f"--sbatch takes one of sbatch's long options, such as account=lab or exclusive, not {text!r}")
    if (name := match[1].replace("_", "-")) in _OURS:
        raise ValueError(f"--sbatch cannot set {name}; use --partition, --time and --gpus")
    return name, match[2] or True


def _minutes(text: str) -> int:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,2}){0,2})", text.strip())):
        raise ValueError(f"--time takes minutes, H:MM:SS or D-HH:MM, not {text!r}")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if seconds < 180:
        raise ValueError(f"--time {text} is {seconds} seconds to Slurm; give at least 3 minutes, or H:MM:SS")
    return math.ceil(seconds / 60)
