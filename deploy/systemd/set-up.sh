#!/bin/sh
# Makes the user and the configuration that devd.service needs, and keeps any that are there.
# The packages run this. Run it as root after unpacking a tarball, or after installing a driver.
set -eu
PATH=$PATH:/usr/sbin:/sbin

getent group devd >/dev/null || groupadd --system devd
getent passwd devd >/dev/null ||
    useradd --system --gid devd --home-dir /var/lib/devd --shell /sbin/nologin devd

owners=$(stat --format %G /dev/kfd /dev/mkfd /dev/dri/renderD* /dev/davinci* /dev/devmm_svm \
    /dev/hisi_hdc 2>/dev/null || true)
for group in $(printf '%s\n' video render HwHiAiUser "$owners" | sort -u); do
    if [ "$group" != root ] && getent group "$group" >/dev/null; then
        usermod --append --groups "$group" devd
    fi
done

[ -d /etc/devd ] || install -d -m 755 /etc/devd
[ -e /etc/devd/devd.ini ] || install -m 644 "$(dirname "$0")/devd.ini" /etc/devd
[ ! -d /run/systemd/system ] || systemctl daemon-reload
