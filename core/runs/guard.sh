#!/bin/sh
# Runs beside an interactive shell that has no runner, and hangs it up when this stdin ends, as it does
# when the supervisor lets go, dies or loses the link. An engine would leave the shell waiting for ever.
#
# It reads that shell's pid. A further line dismisses it.
trap '' HUP INT PIPE

# Sets `born`, and `job` to the foreground process group. Fails for a process that has ended.
look() {
  read -r stat <"/proc/$shell/stat" || return
  # shellcheck disable=SC2086 # split into fields
  set -- ${stat##*) }
  born=${20}
  [ "$1" != Z ] && [ "$born" = "${first:-$born}" ] && job=$6
}

signal() {
  [ "${job:-0}" -gt 1 ] && kill "-$1" "-$job"
  job_got=$?
  { [ -z "$first" ] || (look); } && kill "-$1" "$shell" || return "$job_got"
}

# Under Kubernetes, closing stderr would end stdin.
exec 9>&2 2>/dev/null
read -r shell || exit 0
look && first=$born
read -r _ && exit 0
job=
look
# As by Ctrl-C, so that the shell collects its job, which would otherwise pass to the first process.
[ "${job:-0}" -gt 1 ] && [ "$job" != "$shell" ] && kill -INT "-$job" && sleep 0.2
signal HUP
signal CONT
# Two seconds to save what they must. Not every `sleep` takes a fraction.
for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
  signal 0 || exit 0
  sleep 0.1 || { sleep 2; break; }
done
signal KILL
