"""A real Slurm of one node on loopback, with its own key, ports and folder. It needs root, and Debian's slurmctld,
slurmd, slurm-client and munge. Its "GPUs" are empty files, so jobs compute on the CPU.
"""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=3 RealMemory=12000 Gres=gpu:3
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.split()


def until(condition, seconds=240):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never came to that"
        time.sleep(0.05)
    return found


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def running_cluster():
    """Slurm's commands find it through SLURM_CONF."""
    with ExitStack() as stack:

        def serve(*words):
            process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)

        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIGURATION.format(host=host, home=home, ports=_free_ports()))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-2]\n")
        for name in ("gpu0", "gpu1", "gpu2", "munge.key"):
            (home / name).touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        files = {"key-file": "munge.key", "socket": "munge.socket", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        serve("munged", "--foreground", "--force", *(f"--{option}={home / name}" for option, name in files.items()))
        until((home / "munge.socket").exists, 30)
        os.environ["SLURM_CONF"] = str(home / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        until(lambda: slurm("sinfo", "-h", "-p", "low", "-o", "%T") == ["idle"], 60)
        stack.callback(until, lambda: not slurm("squeue", "-h"))
        stack.callback(slurm, "scancel", "--user=root")
        yield home
