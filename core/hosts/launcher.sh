#!/bin/sh
# Prints its pid and environment between two copies of the token $1, then runs a script from stdin, which
# starts the user's program. The script is escaped for printf, in lines short enough for a terminal, and ends
# at an empty line. See launcher.py.
#
# This is needed because an exec in a pod can't be given variables or a directory, and its arguments go into
# the cluster's audit log; and because no exec has a mark by which its processes could be found and stopped.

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
