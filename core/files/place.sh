#!/bin/sh
# Puts what has arrived in its place. Between two file systems `mv` copies, so each thing first goes to a
# hidden name beside its place, and only then takes the real one.
# shellcheck disable=SC2154,SC3067  # common.sh and stage.sh set the variables; every sh has `test -O`

require_replaceable() {
  [ -f "$1" ] || fail special "$1"
  [ -w "$1" ] || [ -O "$1" ] || (true >>"$1") || fail write "$1"
}

# overwrite ITEM PATH rewrites a file that can't be replaced: a mount point, another user's, or one in a
# closed folder.
overwrite() {
  { [ -f "$2" ] && [ ! -L "$1" ] && [ ! -L "$2" ] && (true >>"$2"); } || fail write "$2"
  cat "$2" >"$stage/old" || fail write "$2"
  if ! cat "$1" >"$2"; then
    cat "$stage/old" >"$2"
    fail write "$2"
  fi
  chmod "$(stat_as %a %Lp "$1")" "$2" 2>/dev/null
  return 0
}

keep_owner() {
  { owner=$(stat_as %u:%g %u:%g "$2") && chown -h "$owner" "$1"; } || [ -O "$2" ]
} 2>/dev/null

# put ITEM PATH moves one thing into place. A file that it replaces keeps its owner.
put() (
  near=${2%/*}/$hidden.one
  trap '! present "$near" || rm -rf "$near"' EXIT
  if [ -L "$2" ]; then
    [ ! -d "$2" ] || rm -f "$2" # or `mv` would follow it
  elif [ -d "$2" ]; then
    fail is_folder "$2"
  elif [ -e "$2" ] && ! keep_owner "$1" "$2"; then
    overwrite "$1" "$2"
    exit
  fi
  if mv -f "$1" "$near"; then mv -f "$near" "$2" || overwrite "$near" "$2"; else overwrite "$1" "$2"; fi
)

# put_many FOLDER ITEM... takes a few processes for all, where `put` takes a few for each.
put_many() (
  to=$1 many=$1/$hidden.many
  shift
  trap 'rm -rf "$many"' EXIT
  if mkdir -m 700 "$many" 2>/dev/null; then
    mv -f "$@" "$many/" || fail write "$to/"
    for item; do
      shift
      set -- "$@" "$many/${item##*/}"
    done
    mv -f "$@" "$to/" 2>/dev/null
  fi
  for item; do ! present "$item" || put "$item" "$to/${item##*/}" || exit; done
)

# check FOLDER PATH finds what would stop a merge, before anything is changed.
check() (
  for item in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    present "$item" || continue
    there=$2/${item##*/}
    if ! present "$there"; then
      [ -w "$2/" ] || { mkdir "$2/$hidden.one" && rm -r "$2/$hidden.one"; } || fail write "$there"
    elif real_folder "$item"; then
      [ -d "$there" ] || fail not_folder "$there"
      check "$item" "$there" || exit
    elif real_folder "$there"; then
      fail is_folder "$there"
    elif [ ! -L "$there" ]; then
      require_replaceable "$there"
    fi
  done
)

# merge FOLDER PATH moves what is in a folder into one that exists.
merge() (
  from=$1 to=$2
  set --
  for item in "$from"/* "$from"/.[!.]* "$from"/..?*; do
    present "$item" || continue
    there=$to/${item##*/}
    if real_folder "$item" && [ -d "$there" ]; then
      merge "$item" "$there" || exit
    elif [ -L "$there" ] || { [ -e "$there" ] && [ ! -O "$there" ]; }; then
      put "$item" "$there" || exit
    else
      set -- "$@" "$item"
    fi
    if [ $# -ge 128 ]; then
      put_many "$to" "$@" || exit
      set --
    fi
  done
  [ $# = 0 ] || put_many "$to" "$@"
)
