#!/bin/sh
# Keeps a sandbox's deadline, from inside: the sandbox lasts as long as this does.
#
# keeper.sh FOLDER LIFETIME LONGEST-LIFETIME SANDBOX-ID, with times in hundredths of a second.
# In FOLDER, `deadline` and `held` may be moved from outside, each written twice so that a torn one shows.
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

# Sets $value, if the file has a later time than it.
later() {
  read -r twice <"$folder/$1" || return
  case ${twice%|*} in '' | 0* | *[!0-9]* | ????????????????*) return ;; esac
  [ "${twice%|*}" = "${twice#*|}" ] && [ "${twice%|*}" -gt "$value" ] && value=${twice%|*}
}

has_run() {
  set -- "$folder"/.runwatch-*
  [ -d "$1" ]
}

{
  clock
  value=$((now + $2)) last=$((now + $3))
  echo "0|0" >"$folder/held"
  echo "$last|$last" >"$folder/last"
  echo "$value|$value" >"$folder/deadline"
  # It waits 2 s past the deadline and 10 s past the last, so that a supervisor that is up acts first.
  while [ "$now" -lt $((last + 1000)) ]; do
    later deadline
    later held
    left=$(((value < last ? value : last) + 200 - now))
    [ "$now" -lt $((value + 200)) ] || has_run || break
    # Without `command eval`, a shell that can't fork exits.
    command eval "sleep $((left > 3000 ? 30 : left > 0 ? (left + 99) / 100 : 1)) & wait"
    clock
  done
} 2>/dev/null
