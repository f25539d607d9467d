"""The Debian packages and devd.service, in a virtual machine that runs guest.sh under systemd."""

import shutil

from consumer import must
from harness import ROOT
from release import BARE, artifact

QEMU = """qemu-system-x86_64 -m 1024 -cpu max -nographic -no-reboot -nic none
    -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=0"""
BOOT = """root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1
    systemd.run=/root/guest.sh systemd.run_success_action=reboot-force
    systemd.run_failure_action=reboot-force systemd.default_timeout_start_sec=1000"""


def test_the_packages_install_and_the_service_serves(tmp_path):
    root = tmp_path / "root"
    must("cp", "--archive", BARE, root)
    for name in ("devd", "devclient"):
        shutil.copy(artifact(f"{name}_*_amd64.deb"), root / "root")
    shutil.copy(ROOT / "tests" / "dist" / "guest.sh", root / "root")
    must("mke2fs", "-q", "-t", "ext4", "-d", root, tmp_path / "disk", "1G")
    shutil.rmtree(root)

    [kernel] = BARE.parent.glob("kernel/boot/vmlinuz-*")
    boot = ("-kernel", kernel, "-append", " ".join(BOOT.split()))
    console = must(*QEMU.split(), *boot, cwd=tmp_path, input="", errors="replace", timeout=3000)
    (tmp_path / "disk").unlink()
    assert "\nthe guest passed" in console, console
