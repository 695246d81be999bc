#!/bin/sh
# The first process of local/scratch: its process space lasts as long as this does.
#
# Stdin is a FIFO that each supervisor keeps open. A supervisor that reads its own token back knows
# that `cat` is reading, and so that the space will last. The shell reaps orphans whenever it waits.
trap : WINCH # a new supervisor cuts the nap short
while :; do
  if cat; then
    set -- /proc/[0-9]*
    [ $# -gt 1 ] || exit 0
  fi
  sleep 2 &
  wait $! || { kill $! && wait $!; }
done 2>/dev/null
