#!/bin/sh
# Sends a file or a folder: `ready FORM PATH STAT`, the contents, the mark, and an exit status.
# shellcheck disable=SC2154,SC2317  # common.sh comes first; each form is called by its name
mark=$1 file_mark=$2 only_file=$3 measure=$4

file() { exec cat "$path"; }
archive() { exec tar -cf - .; }

# For an image with no tar: `PATH STAT LINK` for each entry, and a file's contents up to a mark.
walk() (
  about=$(stat_as '%f %s %Y' '%Xp %z %m' "${1:-.}") link=
  [ ! -L "${1:-.}" ] || read_link "$1" || exit
  say "${1:-.}" "$about" "$link"
  if real_folder "${1:-.}"; then
    if [ ! -r "${1:-.}" ] || [ ! -x "${1:-.}" ]; then
      printf '%s: Permission denied\n' "$1" >&2
      exit 2
    fi
    for item in "${1:-.}"/* "${1:-.}"/.[!.]* "${1:-.}"/..?*; do
      ! present "$item" || walk "$item" || exit
    done
  elif [ -f "$1" ] && [ ! -L "$1" ]; then
    cat "$1" && printf %s "$file_mark"
  fi
)

total() {
  find . -type f -exec stat -c %s {} + 2>/dev/null | {
    sum=
    while read -r size; do sum=$((${sum:-0} + size)); done
    echo "$sum"
  }
}

require_present "$path"
if [ -d "$path" ]; then
  [ -z "$only_file" ] || fail is_folder "$path"
  { [ -r "$path" ] && cd -P "$path"; } || fail denied "$path"
  if has tar; then form=archive; elif has stat && has cat; then form=walk; else fail tool tar; fi
  say ready "$form" "$path" "$([ -z "$measure" ] || total)"
else
  [ -f "$path" ] || fail special "$path"
  (true <"$path") || fail read "$path"
  has cat || fail tool cat
  form='file'
  say ready "$form" "$path" "$(stat_as '%f %s %Y' '%Xp %z %m' -L "$path" 2>/dev/null)"
fi

# The end of stdin means that nobody listens. An engine may go on reading, so no SIGPIPE would tell.
exec 3<&0
"$form" &
sender=$!
{
  read -r _ <&3
  kill "$sender"
} >/dev/null 2>&1 &
watcher=$!
wait "$sender"
status=$?
kill -9 "$watcher" 2>/dev/null
wait "$watcher" 2>/dev/null
printf %s "$mark"
say "$status"
