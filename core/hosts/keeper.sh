#!/bin/sh
# Keeps a sandbox's deadline, from inside: the sandbox runs for as long as this does.
#
# keeper.sh FOLDER LIFETIME LONGEST-LIFETIME SANDBOX-ID, with times in hundredths of a second.
# In FOLDER, `deadline` and `held` may be moved from outside, and `last` brought forward. Each is written
# twice, so that a torn one shows.
# A run's runner holds a folder there, which keeps the sandbox too, until the log has all of the run.
folder=$1
# It outlives `killall sh`, and so the sandbox has a stop signal of its own.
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
recall() {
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
  { recall deadline && [ "$value" != "$deadline" ]; } || wait $!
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
    recall deadline && deadline=$value
    recall held && held=$value
    recall last && last=$((value < last ? value : last))
    end=$((deadline > held ? deadline : held))
    left=$(((end < last ? end : last) + 200 - now))
    [ "$now" -lt $((end + 200)) ] || has_run || break
    # Without `command eval`, a shell that can't fork exits.
    command eval "nap $((left > 3000 ? 30 : left > 0 ? (left + 99) / 100 : 1))"
    clock
  done
} 2>/dev/null
exit 0
