"""deploy/slurm/devd.sbatch on a real Slurm of three nodes, as a plain user."""

import json
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from harness import DEVCTL, DEVD, ROOT, eventually
from island import Island

NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
JOB = "--json bench matmul --m 9 --n 9 --k 9 --iters 1"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
MessageTimeout=100
NodeName=n[1-3] NodeHostname={host} NodeAddr=127.0.0.[11-13] Port=[6821-6823] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def cluster():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o1777)
        for part in ("bin", "tmp"):
            (folder / part).mkdir()
        (folder / "tmp").chmod(0o1777)
        for program in DEVD, DEVCTL, ROOT / "deploy/devd-start", ROOT / "deploy/slurm/devd.sbatch":
            shutil.copy(program, folder / "bin")
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
        env = {"SLURM_CONF": folder / "slurm.conf", "TMPDIR": folder / "tmp", "HOME": folder}
        env["XDG_STATE_HOME"] = folder / "user-state"  # the tests' usual one is root's
        env["PATH"] = f"{folder}/bin:{os.environ['PATH']}:/usr/sbin"
        env["DEVD_OPTIONS"] = "--device cpu:0 --threads 1"
        with Island(folder, env) as island:
            start_slurm(island)
            yield island


def start_slurm(island):
    island.must("mkdir", "/run/munge")
    island.must("mungekey", "--keyfile=/run/munge/key")
    files = [f"--{name}-file=/run/munge/{name}" for name in ("key", "seed", "pid")]
    island.start("munged", "munged", "--foreground", "--force", *files)
    eventually(lambda: island.run("munge", "--no-input").returncode == 0)
    island.start("slurmctld", "slurmctld", "-D")
    for node in ("n1", "n2", "n3"):
        island.start(node, "slurmd", "-D", "-N", node)
    eventually(lambda: island.run("sinfo", "-h", "-o", "%D %T").stdout == "3 idle\n")


class Job:
    def __init__(self, cluster, *command, env=()):
        self.cluster = cluster
        sbatch = ("sbatch", "--parsable", "--nodes=3", "bin/devd.sbatch")
        self.id = cluster.must(*NOBODY, "env", *env, *sbatch, *command).strip()
        self.folder = cluster.folder / f"devd-{self.id}"

    def log(self):
        return (self.cluster.folder / f"devd-{self.id}.log").read_text()

    def wait(self):
        """Checks that no key or daemon outlives the job, and returns its exit status."""
        eventually(lambda: not self.cluster.must("squeue", "-h"))
        print(self.log())
        assert not self.folder.exists() and not list((self.cluster.folder / "tmp").iterdir())
        assert "devd" not in self.cluster.must("ps", "-e", "-o", "comm")
        return int(
            self.cluster.must("scontrol", "show", "job", self.id)
            .split("ExitCode=")[1]
            .split(":")[0]
        )


def test_a_command_reaches_every_node_and_gives_the_job_its_status(cluster):
    script = f"""
        devctl --hosts "$DEVD_HOSTS" {JOB}
        srun --nodes=1 --ntasks=1 --overlap devctl {JOB}
        exit 7
    """
    job = Job(cluster, "bash", "-c", script)
    assert job.wait() == 7
    rows = [json.loads(line) for line in job.log().splitlines() if line.startswith("{")]
    assert [row["verified"] for row in rows] == [True] * 4
    hosts = sorted(row["endpoint"].rpartition(":")[0] for row in rows[:3])
    assert hosts == [f"tcp://127.0.0.{number}" for number in (11, 12, 13)]


def test_with_no_command_it_serves_only_its_key_until_it_is_cancelled(cluster):
    job = Job(cluster)
    eventually((job.folder / "env").exists)
    assert job.folder.stat().st_mode & 0o777 == 0o700
    assert len({line.split()[1] for line in (job.folder / "hosts").read_text().splitlines()}) == 3

    def shell(command):
        return cluster.run(*NOBODY, "sh", "-c", f". {job.folder}/env && {command}")

    assert json.loads(shell(f"devctl {JOB}").stdout)["verified"]
    assert shell("devctl keygen stranger && devctl --key stranger ping").returncode == 1
    cluster.must("scancel", job.id)
    job.wait()


def test_a_daemon_that_cannot_start_fails_the_job_and_says_why(cluster):
    job = Job(cluster, "touch", "ran", env=["DEVD_OPTIONS=--device cpu:0 --lease soon"])
    assert job.wait() == 1 and not (cluster.folder / "ran").exists()
    assert "devd did not start on n" in job.log() and '"soon"' in job.log()
