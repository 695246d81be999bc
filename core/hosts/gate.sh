#!/bin/sh
# An exec in a pod has no environment or directory of its own, and its arguments go into the cluster's audit
# log. An exec anywhere has no mark by which to stop it. So this runs first: it shows its pid and environment
# inside the mark $1, then runs the script that comes on stdin, escaped for printf, in lines short enough
# for a terminal, up to an empty one. See gate.py.

# Exits 2 if there is no such program, 1 if it may not be executed, and 3 if its interpreter is missing.
runnable() (
  found=$1
  case $1 in */*) ;; *)
    set -f
    IFS=:
    found=
    for folder in $PATH; do
      [ -f "${folder:-.}/$1" ] && [ -x "${folder:-.}/$1" ] && found=${folder:-.}/$1 && break
    done
    ;;
  esac
  [ -e "$found" ] || exit 2
  [ -f "$found" ] && [ -x "$found" ] || exit 1
  IFS=' 	'
  { read -r first second _ <"$found"; } 2>/dev/null
  case $first in '#!') [ -x "$second" ] || exit 3 ;; '#!'*) [ -x "${first#??}" ] || exit 3 ;; esac
)
printf '%s<%s' "$1" $$
# shellcheck disable=SC3045 # one or the other, in most shells
[ -r /proc/self/limits ] && { ulimit -x || ulimit -w; } >/dev/null 2>&1 && printf +
printf :
cat /proc/$$/environ 2>/dev/null
printf '%s>' "$1"
set -- ''
while IFS='' TMOUT='' read -r RUNWATCH_LINE || exit; [ "$RUNWATCH_LINE" ]; do set -- "$1$RUNWATCH_LINE"; done
eval "$(printf %b "$1")"
