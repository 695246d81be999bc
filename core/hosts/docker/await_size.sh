#!/bin/sh
# Holds a program back until its terminal has a size, which an engine before API 1.42 can set only
# after the start. The first argument is a mark to print, and the rest is the command.
runnable() (
  case $1 in */*) [ -f "$1" ] && [ -x "$1" ]; exit ;; esac
  set -f
  IFS=:
  for folder in $PATH; do [ -f "${folder:-.}/$1" ] && [ -x "${folder:-.}/$1" ] && exit; done
  exit 1
)
# With no mark the program is started directly, so that the engine says what is wrong with it.
runnable "$2" || exit
printf %s "$1"
shift
# Wait for Ctrl-D, the one key that a terminal does not echo.
(TMOUT='' read -r _)
exec_program "$@"
