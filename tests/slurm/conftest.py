"""A single-node Slurm cluster without authentication, so safe only on the loopback address."""

import ctypes
import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import ENVIRONMENT
from loopback import require_loopback

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "scancel", "sinfo", "squeue")
SLURM_CONF_TEMPLATE = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={state_directory}
SlurmdSpoolDir={state_directory}
SlurmctldPidFile={state_directory}/slurmctld.pid
SlurmdPidFile={state_directory}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes={host} Default=YES State=UP
"""
_PR_SET_PDEATHSIG = 1


def find_free_ports():
    """Return two unused loopback ports, for slurmctld and slurmd."""
    with (
        socket.create_server(("127.0.0.1", 0)) as controller_socket,
        socket.create_server(("127.0.0.1", 0)) as node_socket,
    ):
        return [server.getsockname()[1] for server in (controller_socket, node_socket)]


def set_parent_death_signal():
    """Make the kernel kill this process when pytest exits, even if pytest is killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def stop_daemon(daemon):
    daemon.terminate()
    try:
        daemon.wait(10)
    except subprocess.TimeoutExpired:
        daemon.kill()


@pytest.fixture(scope="session", autouse=True)
def slurm_cluster():
    host = require_loopback()
    search_path = f"{ENVIRONMENT['PATH']}{os.pathsep}/usr/sbin"
    if missing_programs := [name for name in PROGRAMS if not shutil.which(name, path=search_path)]:
        pytest.exit(
            f"{missing_programs[0]} is not on the PATH. "
            "On Debian: apt install slurmctld slurmd slurm-client",
            1,
        )
    with ExitStack() as stack:
        state_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        user = getpass.getuser()
        slurm_conf = SLURM_CONF_TEMPLATE.format(
            host=host, ports=find_free_ports(), user=user, state_directory=state_directory
        )
        (state_directory / "slurm.conf").write_text(slurm_conf)
        for name in [name for name in ENVIRONMENT if name.startswith(("SLURM_", "SBATCH_"))]:
            del ENVIRONMENT[name]  # these variables could submit the jobs to a real cluster
        ENVIRONMENT.update(SLURM_CONF=str(state_directory / "slurm.conf"), PATH=search_path)
        log_file = stack.enter_context((state_directory / "log").open("w"))
        for name in PROGRAMS[:2]:
            daemon = subprocess.Popen(
                [name, "-D"],
                env=ENVIRONMENT,
                stdout=log_file,
                stderr=log_file,
                preexec_fn=set_parent_death_signal,
            )
            stack.callback(stop_daemon, daemon)
        stack.callback(subprocess.run, ["scancel", "--partition=test"], env=ENVIRONMENT)
        deadline = time.monotonic() + 60
        sinfo_command = ["sinfo", "--noheader", "--format=%t"]
        while (
            subprocess.run(sinfo_command, env=ENVIRONMENT, capture_output=True).stdout != b"idle\n"
        ):
            assert time.monotonic() < deadline, (state_directory / "log").read_text()
            time.sleep(0.5)
        yield
