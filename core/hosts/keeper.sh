#!/bin/sh
# Enforces a sandbox's deadline from inside: the sandbox runs for as long as this does.
#
# keeper.sh FOLDER LIFETIME LONGEST-LIFETIME SANDBOX-ID, with times in hundredths of a second.
# FOLDER has three times, by the sandbox's uptime. It exits at the later of `deadline` and `held`, which the
# supervisor may move, but never stays long past `last`, which may only be brought forward. Each file holds
# its value twice, so that a half-written one is noticed.
# A run's runner keeps a folder in FOLDER until the log has all of the run, and that delays the exit too.
folder=$1
# Ignore the usual signals, so that `killall sh` does not end the sandbox. Its stop signal is USR1.
trap '' HUP INT QUIT TERM
trap 'exit 0' USR1
command -v sleep >/dev/null || exit 1

clock() {
  if read -r now _ </proc/uptime; then
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
  else
    now=$(($(date +%s) * 100))
  fi
}

# Sets $value to the time in a file.
read_time() {
  read -r twice <"$folder/$1" || return
  value=${twice%|*}
  case $value in '' | 0* | *[!0-9]* | ????????????????*) return 1 ;; esac
  [ "$value" = "${twice#*|}" ]
}

has_run() {
  set -- "$folder"/.runwatch-*
  [ -d "$1" ]
}

# Whoever brings the deadline forward ends the sleep, whose id is in `pid`. A trap can't do the waking: after
# one has run, `read` in BusyBox 1.38 spins for ever.
# shellcheck disable=SC2317 # it is called by way of eval
nap() {
  sleep "$1" &
  echo "$!|$!" 1<>"$folder/pid"
  { read_time deadline && [ "$value" != "$deadline" ]; } || wait $!
}

{
  clock
  deadline=$((now + $2)) last=$((now + $3)) held=0
  # A pod restarts by itself, with its folder. It may have been extended, which only a supervisor can tell.
  if [ -e "$folder/last" ]; then
    deadline=$last
    rmdir "$folder"/.runwatch-*
  fi
  : >"$folder/pid"
  echo "0|0" >"$folder/held"
  echo "$last|$last" >"$folder/last"
  echo "$deadline|$deadline" >"$folder/deadline"
  # It waits 2 s past the deadline and 10 s past the last, so that a supervisor that is up acts first.
  while [ "$now" -lt $((last + 1000)) ]; do
    read_time deadline && deadline=$value
    read_time held && held=$value
    read_time last && last=$((value < last ? value : last))
    end=$((deadline > held ? deadline : held))
    left=$(((end < last ? end : last) + 200 - now))
    [ "$now" -lt $((end + 200)) ] || has_run || break
    # Without `command eval`, a shell that can't fork exits.
    command eval "nap $((left > 3000 ? 30 : left > 0 ? (left + 99) / 100 : 1))"
    clock
  done
} 2>/dev/null
exit 0
