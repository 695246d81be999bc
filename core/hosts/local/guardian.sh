#!/bin/sh
# Runs a local sandbox's first process, and ends the sandbox's other processes after it. Its files stay.
#
# guardian.sh FOLDER MARK COMMAND... Stdin is a locked file, which tells that the sandbox runs.
# Where it has no process space of its own, its processes are those with MARK in their environment.
folder=$1 mark=$2
shift 2
"$@" </dev/null 3>"$folder/first.json"
for _ in 1 2 3 4 5 6 7 8 9; do
  [ "$mark" ] || break
  files=$(grep -ls -e "$mark" /proc/[0-9]*/environ) # with -F, busybox may look no further than a NUL
  [ "$files" ] || break
  for file in $files; do
    file=${file#/proc/}
    kill -KILL "${file%/*}"
  done
done
