#!/bin/sh
# Comes before each of the other scripts, whose first argument is a path.
# They answer on stdout, in fields that end with a NUL. What a tool says of a failure goes to stderr.
export COPYFILE_DISABLE=1
# What stderr has before this NUL is no failure: bash may have spoken of the locale, or shown its first line.
printf '\0' >&2

say() { printf '%s\0' "$@"; }
fail() {
  say fail "$1" "$2"
  exit 1
}
has() { command -v "$1" >/dev/null; }
present() { [ -e "$1" ] || [ -L "$1" ]; }
real_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

# stat_as GNU-FORMAT BSD-FORMAT FILE... runs `stat` with the format that this system's takes.
stat_as() {
  format=$1
  if [ -d /System/Library ] && ! stat -c %s / >/dev/null 2>&1; then
    format=$2
    shift 2
    stat -f "$format" "$@"
  else
    shift 2
    stat -c "$format" "$@"
  fi
}

# Sets $link to a link's text. The dot keeps a newline at its end from being dropped.
read_link() {
  link=$(readlink "$@" && echo .) || return
  link=${link%??}
}

# `test` can't tell what is missing from what is forbidden, but an attempt to open it can.
require_present() {
  [ -e "$1" ] && return
  (true <"$1")
  fail read "$1"
}

# The path is made absolute, so that no name passes for an option.
case $1 in
  /*) path=$1 ;;
  \~ | \~/*) path=${HOME%/}${1#?} ;;
  '') path=$PWD ;;
  *) path=${PWD%/}/$1 ;;
esac
path=${path:-/}
shift
