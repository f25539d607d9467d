#!/bin/bash
# Runs as root in the virtual machine of check_systemd.py, and nowhere else.
exec >/dev/console 2>&1
set -eux -o pipefail
trap 'journalctl --unit devd --no-pager' ERR
cd /root

# `set -e` would let a failed `!` pass.
refuses() { if "$@"; then false; fi; }
property() { systemctl show devd --value --property "$1"; }
job() { "$@" bench matmul --m 9 --n 9 --k 9 --iters 1 --json | grep '"verified": true'; }
until_it_works() { for _ in {1..100}; do "$@" && return; sleep 1; done; false; }

# Virtual consoles stand in for the cards. The toolkit's script notes which files the service opens.
groupadd HwHiAiUser
mknod -m 660 /dev/kfd c 4 10 && chgrp video /dev/kfd
mknod -m 660 /dev/hisi_hdc c 4 11 && chgrp HwHiAiUser /dev/hisi_hdc
mknod -m 666 /dev/other c 4 12
mkdir /opt/dtk
cat >/opt/dtk/env.sh <<'END'
export TOOLKIT=read
for file in /dev/kfd /dev/hisi_hdc /dev/other /var/tmp/private /srv/open/file; do
    (: <>$file) && echo $file
done >/var/lib/devd/opened
END
mkdir -m 777 /srv/open

dpkg --install ./*.deb
ldconfig -p | grep libdevclient.so.0
systemd-analyze verify --man=no devd.service
systemd-analyze security --no-pager --threshold=20 devd.service | tail -n 1

# With a card's files but no runtime, the service fails rather than serve the CPU.
refuses systemctl start devd
systemctl stop devd
echo 'device = cpu:0' >>/etc/devd/devd.ini
systemctl start devd
job devctl
job devctl -e ipc:///run/devd/devd.sock

# Only root and the group get in, by either way.
useradd alice
refuses runuser -u alice -- devctl info
refuses runuser -u alice -- devctl -e ipc:///run/devd/devd.sock info
usermod --append --groups devd alice
job runuser -u alice -- devctl
job runuser -u alice -- devctl -e ipc:///run/devd/devd.sock

front=$(property MainPID)
[[ $(stat --format %U "/proc/$front") == devd && $(property MemoryMax) -lt $((1 << 30)) ]]
grep -z TOOLKIT=read "/proc/$front/environ"
[[ $(xargs </var/lib/devd/opened) == '/dev/kfd /dev/hisi_hdc /var/tmp/private' ]]
refuses test -e /var/tmp/private

# A worker can be replaced from inside the sandbox.
kill -KILL "$(devctl info --json | sed 's/.*"worker_pid": \([0-9]*\).*/\1/')"
until_it_works job devctl
[[ $(property MainPID) == "$front" ]]

# The network's settings, as the sample gives them, and a key admitted by a reload.
devctl keygen /etc/devd/node.key && chown devd /etc/devd/node.key
devctl keygen first && devctl keygen second
cp first.pub /etc/devd/clients
sed -i -E '/^listen = tcp/d; s/^#(listen|key|clients)/\1/' /etc/devd/devd.ini
systemctl restart devd
export DEVD_SERVER_KEY=/etc/devd/node.key.pub
job devctl --key first
refuses devctl --key second ping
cat second.pub >>/etc/devd/clients
systemctl reload devd
until_it_works job devctl --key second

# An upgrade keeps the settings and the daemon. A purge stops it, and keeps the keys and the store.
front=$(property MainPID)
dpkg --install devd_*.deb
grep ^key /etc/devd/devd.ini
[[ $(property MainPID) == "$front" ]]
systemctl stop devd
[[ $(property Result) == success ]]
systemctl enable --now devd
dpkg --purge devd devclient
refuses grep -s devd /proc/[0-9]*/comm
refuses test -e /etc/devd/devd.ini
[[ -s /etc/devd/node.key && -s /etc/devd/clients && -d /var/lib/devd/store ]]

echo "the guest passed"
