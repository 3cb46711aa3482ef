"""`--slurm` against a real Slurm of one node. Run with `pytest -m slurm`; tests/cluster.py says what that needs."""

import subprocess
import sys
from pathlib import Path

import pytest
from cluster import running_cluster, slurm, until
from kills import check, witnessed, work_seen

pytestmark = pytest.mark.slurm

STUDY = "--steps 10 --limit 48 --seeds 0,1"
RUN = Path("我的 runs", "it's here")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with running_cluster() as home:
        yield home


@pytest.fixture
def submit(cli, monkeypatch):
    """Starts the command in the background, after an undisturbed run to compare with."""
    assert cli(STUDY, "--out alone").code == 0
    for name, value in witnessed("log").items():
        monkeypatch.setenv(name, value)
    started = []

    def start(*options):
        words = [sys.executable, "-m", "trajprobe", *STUDY.split(), "--out", RUN, "--slurm", *options]
        started.append(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield start
    for command in started:
        command.kill()


def running():
    return slurm("squeue", "-h", "-r", "-t", "running", "-o", "%i")


def more_is_made():
    before = len(work_seen("log"))
    until(lambda: len(work_seen("log")) > before)


def restarted(job):
    """Slurm holds a requeued job back for a while; this lets it start at once."""
    until(lambda: slurm("squeue", "-h", "-j", job, "-o", "%T") == ["PENDING"])
    until(lambda: slurm("scontrol", "update", f"JobId={job}", "StartTime=now") or job in running())


def log_of(job):
    return (RUN / "slurm" / f"{job}_0_log.out").read_text()


def test_cancelled_and_requeued_jobs_give_the_same_results(submit, cluster, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-slurm")
    first = submit("--gpus", "3", "--partition", "low", "--time", "1:00:00")
    cancelled, warned, requeued = until(lambda: len(jobs := running()) == 3 and jobs)
    assert slurm("squeue", "-h", "-j", warned, "-o", "%b %l %m") == ["gres:gpu:1", "1:00:00", "3G"]
    stored = [path for folder in (cluster / "state", RUN / "slurm") for path in folder.rglob("*") if path.is_file()]
    assert not any(b"sk-not-for-slurm" in path.read_bytes() for path in stored)
    more_is_made()
    slurm("scancel", cancelled)
    slurm("scancel", "--signal=USR2", warned)  # as before the time limit
    slurm("scontrol", "requeue", requeued)
    first.kill()
    second = submit("--gpus", "2")
    restarted(warned)
    said = second.communicate(timeout=600)[0]
    assert second.returncode == 0 and "none is added" in said and "Report:" in said, said
    assert "Requeued job" in log_of(warned)
    assert [log_of(job).count("Starting with") for job in (cancelled, warned, requeued)] == [1, 2, 2]
    check(RUN, "alone", "log")


def test_a_pre_empted_job_goes_on_and_a_cancelled_run_resumes_with_more_jobs(submit):
    first = submit("--sbatch", "exclusive")
    more_is_made()
    (job,) = running()
    slurm("sbatch", "--partition=high", "--exclusive", "--output=/dev/null", "--wrap=sleep 1")
    restarted(job)
    more_is_made()
    slurm("scancel", job)
    said = first.communicate(timeout=120)[0]
    assert first.returncode == 1 and "samples not made" in said and "PREEMPTION" in log_of(job), said
    second = submit("--gpus", "2", "--sbatch", "mem-per-cpu=2G", "--sbatch", "gpus=1")
    said = second.communicate(timeout=600)[0]
    assert second.returncode == 0, said
    check(RUN, "alone", "log")


def test_what_slurm_or_a_job_refuses_is_passed_on(cli):
    done = cli("--limit 1 --slurm --partition nowhere --out run")
    assert done.code == 1 and "invalid partition" in done.err
    done = cli("--limit 1 --slurm --device cuda --out run")
    assert done.code == 1 and "there is no device cuda" in done.err and "1 of 1 samples not made" in done.err
