#!/bin/sh
# Carries one connection between this stdin and stdout and a server. Arguments: the server's address
# and port, the counter, then the program that connects; with none, bash does it.
#
# An engine reports no end of stdout until a process exits. So the server's output passes through a
# counter, `dd` or else `wc`, whose count on stderr says where it ends.
address=$1 port=$2 counter=$3
shift 3
echo "pid $$" >&2
# Nothing starts until the guard knows of us.
read -r guard || exit
# The guard signals the whole group. This shell leaves last, as the first process may reap no orphans.
trap 'wait; exit' TERM

connect() {
  [ "$1" = nc ] && read -r pid _ </proc/self/stat && echo "nc $pid" >&2
  exec "$@"
}

if [ $# = 0 ]; then
  # shellcheck disable=SC3025 # this branch is for bash
  if command exec 3<>"/dev/tcp/$address/$port"; then
    dd bs=65536 <&3 &
    cat >&3 && command -v perl >/dev/null && perl -e 'shutdown STDOUT, 1' >&3
    wait
  fi
elif [ "$counter" = dd ]; then
  connect "$@" | dd bs=65536
else
  { connect "$@" | tee /dev/fd/4 | wc -c >&2; } 4>&1
fi

echo "done" >&2
# An engine drops the output that is still unread two seconds after an exit.
while kill -0 "$guard" && sleep 1; do :; done
