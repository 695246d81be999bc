#!/bin/sh
# Fails unless the programs in a folder are, byte for byte, what the source builds.
#
# check.sh ZIG-FOLDER PROGRAMS-FOLDER
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# With caches of its own, nothing that an earlier build left can pass for the source.
ZIG_GLOBAL_CACHE_DIR=$work/cache ZIG_LOCAL_CACHE_DIR=$work/cache "$(dirname "$0")/build.sh" "$1" "$work/built"
if ! diff -rq "$work/built" "$2" >&2; then
  echo "The programs in $2 are not what the source builds. Run 'make runner', and commit them." >&2
  exit 1
fi
