#!/bin/sh
# An exec has no environment or directory of its own, and its arguments go into the cluster's audit log.
# So this runs first: it shows its pid and environment inside the mark $1, then runs the script that comes on stdin,
# escaped for printf, in lines short enough for a terminal, up to an empty one. See gate.py.
runnable() (
  case $1 in */*) [ -e "$1" ] || exit 2; [ -f "$1" ] && [ -x "$1" ]; exit ;; esac
  set -f
  IFS=:
  for folder in $PATH; do [ -f "${folder:-.}/$1" ] && [ -x "${folder:-.}/$1" ] && exit; done
  exit 2
)
printf '%s<%s:' "$1" $$
cat /proc/$$/environ 2>/dev/null
printf '%s>' "$1"
set -- ''
while IFS= read -r RUNWATCH_LINE || exit; [ "$RUNWATCH_LINE" ]; do set -- "$1$RUNWATCH_LINE"; done
eval "$(printf %b "$1")"
