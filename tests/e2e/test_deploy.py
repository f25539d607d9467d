"""What can be checked of deploy/ in seconds. tests/dist/ runs it on real systems."""

import os
import re
import shutil

import pytest
import yaml
from consumer import must
from harness import DEVCTL, DEVD, ROOT, run

DEPLOY = ROOT / "deploy"
RULES = DEPLOY / "prometheus" / "devd.rules.yml"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def keys(tmp_path):
    """Stands for /etc/devd."""
    must(DEVCTL, "keygen", tmp_path / "node.key")
    shutil.copy(tmp_path / "node.key.pub", tmp_path / "clients")
    return tmp_path


@needs("systemd-analyze")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    text = (DEPLOY / "systemd" / "devd.service").read_text()
    unit = tmp_path / "devd.service"
    unit.write_text(text.replace("=devd-start", f"={DEPLOY}/devd-start"))
    result = run("systemd-analyze", "verify", "--man=no", unit)
    assert result.returncode == 0 and "devd" not in result.stderr, result.stderr


@pytest.mark.parametrize("uncommented", [False, True])
def test_the_sample_configuration_is_valid(keys, uncommented):
    text = (DEPLOY / "systemd" / "devd.ini").read_text().replace("/etc/devd", str(keys))
    (keys / "devd.ini").write_text(
        re.sub(r"^#(?=\w)", "", text, flags=re.M) if uncommented else text
    )
    must(DEVD, "--config", keys / "devd.ini", "--group", "root", "--check-config")


@pytest.mark.parametrize("vendor", ["hygon", "ascend"])
def test_devd_takes_the_arguments_of_the_containers_and_the_pods(keys, vendor):
    recipe = (DEPLOY / "containers" / f"{vendor}.Containerfile").read_text().replace("\\\n", "")
    entry, default = map(yaml.safe_load, re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", recipe, re.M))
    pods = yaml.safe_load((DEPLOY / "kubernetes" / f"{vendor}.yaml").read_text())
    for arguments in default, pods["spec"]["template"]["spec"]["containers"][0]["args"]:
        arguments = [word.replace("/etc/devd", str(keys)) for word in entry[1:] + arguments]
        must(DEVD, *arguments, "--check-config")


@pytest.fixture
def devd_start(tmp_path):
    """A link to a copy of it, beside a devd that prints its arguments and $TOOLKIT."""
    (tmp_path / "bin").mkdir()
    shutil.copy(DEPLOY / "devd-start", tmp_path / "bin")
    (tmp_path / "bin" / "devd").write_text('#!/bin/sh\nprintf "%s|" "$TOOLKIT" "$@"')
    (tmp_path / "bin" / "devd").chmod(0o755)
    (tmp_path / "env.sh").write_text(
        "echo chatter; export TOOLKIT=$TOOLKIT$NOT_SET$#; set -- x; false"
    )
    (tmp_path / "link").symlink_to(tmp_path / "bin" / "devd-start")
    return tmp_path / "link"


def test_devd_start_reads_the_toolkit_s_script(devd_start, tmp_path):
    assert must(devd_start, "a b", "", env={"DTK_ROOT": str(tmp_path)}) == "0|a b||"


def test_devd_start_reads_the_scripts_that_it_is_told_to(devd_start, tmp_path):
    script = tmp_path / "env.sh"
    assert must(devd_start, env={"DEVD_VENDOR_ENV": f"{script}:{script}"}) == "00|"
    assert must(devd_start, env={"DEVD_VENDOR_ENV": "", "DTK_ROOT": str(tmp_path)}) == "|"
    result = run(devd_start, env={"DEVD_VENDOR_ENV": f"{script}.gone"})
    assert result.returncode == 1 and f"cannot read {script}.gone" in result.stderr


@pytest.fixture
def slurm_job(tmp_path):
    """Runs devd.sbatch as job 1, on stand-ins. Its command prints the daemon's kernel folder."""
    programs = {
        "srun": 'while [ "$1" != bash ]; do shift; done; exec "$@"',
        "scontrol": "",
        "devd-start": 'echo "$DEVD_KERNEL_DIR" >seen; echo tcp://node:1; cat >/dev/null',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "SLURMD_NODENAME": "node"}
    job["PATH"] = f"{tmp_path}:{DEVCTL.parent}:{os.environ['PATH']}"
    command = (DEPLOY / "slurm" / "devd.sbatch", "cat", "seen")
    return lambda **env: must(*command, cwd=tmp_path, env=job | env).splitlines()[-1]


def test_a_slurm_job_finds_the_kernels_that_its_user_built(slurm_job):
    assert slurm_job(HOME="/h", XDG_STATE_HOME="") == "/h/.local/state/devd/kernels"
    assert slurm_job(XDG_STATE_HOME="/x") == "/x/devd/kernels"
    assert slurm_job(DEVD_STATE_DIR="/s") == "/s/kernels"
    assert slurm_job(DEVD_STATE_DIR="/s", DEVD_KERNEL_DIR="/k") == "/k"


def test_a_requeued_slurm_job_replaces_the_folder_that_it_left(slurm_job, tmp_path):
    (tmp_path / "devd-1").mkdir()
    (tmp_path / "devd-1" / "key").touch()
    slurm_job(SLURM_RESTART_COUNT="1")
    assert not (tmp_path / "devd-1").exists()


def test_a_purge_keeps_the_keys(keys):
    script = (DEPLOY / "packaging" / "debian" / "postrm").read_text()
    script = script.replace("/etc/devd", str(keys)).replace("systemctl", ":")
    (keys / "devd.ini").touch()
    must("sh", "-c", script, "postrm", "purge")
    assert {path.name for path in keys.iterdir()} == {"node.key", "node.key.pub", "clients"}


@needs("promtool")
def test_the_alert_rules_pass_their_tests():
    cases = ROOT / "tests" / "dist" / "alerts.yml"
    must("promtool", "check", "rules", RULES)
    must("promtool", "test", "rules", cases)
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", cases.read_text()))
