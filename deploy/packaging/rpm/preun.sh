#!/bin/sh
# $1 counts the versions that will be left.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now devd.service
fi
