#!/bin/sh
# An upgrade leaves a running daemon alone, since a restart would end its sessions.
/usr/share/devd/deploy/systemd/set-up.sh
