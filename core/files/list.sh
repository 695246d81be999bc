#!/bin/sh
# Lists a folder: `link NAME TEXT IS-FOLDER` for each link, and `stat LINES` for each batch of entries.
# shellcheck disable=SC2154  # common.sh comes first
has stat || fail tool stat
require_present "$path"
[ -d "$path" ] || fail not_folder "$path"
{ [ -r "$path" ] && cd "$path"; } || fail denied "$path"
say ready "$PWD"

list_batch() {
  say stat
  # No name holds a slash. One that has vanished meanwhile is left out.
  stat_as '%f %s %Y %n/' '%Xp %z %m %N/' "$@" 2>/dev/null
  say ''
}

for item in ./* ./.[!.]* ./..?*; do
  present "$item" || continue
  if [ -L "$item" ]; then
    read_link "$item" 2>/dev/null
    if [ -d "$item" ]; then say link "${item#./}" "$link" 1; else say link "${item#./}" "$link" ''; fi
  fi
  set -- "$@" "$item"
  if [ $# -ge 128 ]; then
    list_batch "$@"
    set --
  fi
done
[ $# = 0 ] || list_batch "$@"
say end
