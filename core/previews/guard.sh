#!/bin/sh
# Runs beside a preview's relays, and ends them when this stdin ends, as it does when the supervisor
# dies or loses the link. A relay can't tell that from a client that has only finished sending.
#
# It says what the target has, then answers an order a line. A line with a dot ends each answer.
trap '' HUP PIPE
# Under Kubernetes, closing stderr would end stdin.
exec 9>&2 2>/dev/null

has() { command -v "$1" >/dev/null; }

survey() {
  echo "pid $$"
  echo "machine $(uname -m)"
  for program in socat python3 nc bash perl cat grep ls sleep; do has $program && echo "has $program"; done
  case $(dd </dev/null 2>&1) in *bytes*) echo "has dd" ;; esac
  has tee && has wc && { tee /dev/fd/4 </dev/null; } 4>&1 && echo "has wc"
  [ -r /proc/net/tcp ] && echo "has table"
  read -r _ </proc/net/if_inet6 && echo "has ipv6"
  has nc && case $(nc -h 2>&1 </dev/null) in
    *'OpenBSD netcat'*-N*) echo "nc openbsd" ;;
    *'[v1.10'*'-q secs'*) echo "nc traditional" ;;
  esac
}

# Sets `relay` to a pid with its time of birth, which tells it from a later process of that number.
identify() {
  relay=$1:
  read -r stat <"/proc/$1/stat" || return
  # shellcheck disable=SC2086 # split into fields
  set -- ${stat##*) }
  relay=$relay${20}
}

# Under some runtimes a relay's group has its leader outside the target, and so no number in here.
end_family() {
  family=" $1 " grown=1
  while [ "$grown" ]; do
    grown=
    for file in /proc/[0-9]*/stat; do
      read -r stat <"$file" || continue
      # shellcheck disable=SC2086 # split into fields
      set -- "${stat%% *}" ${stat##*) }
      case $family in *" $1 "*) ;; *" $3 "*) family="$family$1 " grown=1 ;; esac
    done
  done
  # shellcheck disable=SC2086 # a list
  kill -TERM $family
}

end() {
  kept='' ended=0
  for watched in $relays; do
    pid=${watched%:*}
    if [ "${1:-$pid}" = "$pid" ]; then
      identify "$pid"
      [ "$relay" = "$watched" ] && { kill -TERM "-$pid" || end_family "$pid"; }
      # A few at a time, or the engine stalls.
      [ $(((ended += 1) % 4)) != 0 ] || sleep 0.1
    else
      kept="$kept $watched"
    fi
  done
  relays=$kept
}

relays=
survey
echo .
while read -r order subject; do
  case $order in
    watch) identify "$subject"; relays="$relays $relay" ;;
    end) end "$subject" ;;
    rows) grep -h -e "$subject" /proc/net/tcp /proc/net/tcp6 ;;
    files) ls -l "/proc/$subject/fd" ;;
  esac
  echo .
done
end
