#!/bin/sh
# Stops every other process of an isolated sandbox, and lets them go on once stdin ends.
#
# freeze.sh SANDBOX-ID. Stdin also ends if the supervisor is killed, so nothing stays stopped.
# `kill -1` reaches the whole process space, so this must be sure that it is in the sandbox's.
grep -qa -e "$1" /proc/1/cmdline || exit 1
trap '' HUP INT PIPE TERM
stopped=$(grep -ls '^State:.T' /proc/[0-9]*/status | cut -d / -f 3)
kill -STOP -1
echo frozen
read -r _
kill -CONT -1
for pid in $stopped; do kill -STOP "$pid"; done
