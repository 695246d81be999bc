#!/bin/sh
# Writes the runner to the first folder that allows running it, and becomes it.
#
# boot.sh NAME MODE MOUNTS FOLDER... Stdin has the program's size on a line, and then the program.
# With MOUNTS it goes on to any other writable mount. Lines on stderr that begin with "runwatch:" are reports
# to boot.py.
name=$1 mode=$2 mounts=$3
shift 3
# A write to a broken link must not end this shell before it has removed the file.
trap '' PIPE

tell() { echo "runwatch: $*" >&2; }

give_up() {
  rm -f "$file"
  tell "$@"
  exit 1
}

try() { # FOLDER
  file=$1/$name
  [ -d "$1" ] && [ -w "$1" ] || return
  # While it is empty it runs as a script, which shows that the mount allows running anything. That costs a
  # process, and /dev nearly always does; where it does not, the supervisor tries the next in a new exec.
  if (umask 077 && set -C && true >"$file" && exec chmod 755 "$file") && { [ "$1" = /dev ] || "$file"; }; then
    head -c "$size" >"$file" || give_up unusable "$1"
    "$file" check "$size" $$
    status=$?
    [ $status != 126 ] || give_up unusable "$1"
    [ $status = 0 ] || give_up unfit $status
    tell placed
    exec "$file" "$mode"
  fi
  [ ! -e "$file" ] || rm -f "$file"
}

# The kernel's own word comes first, as `uname` of another processor's image gives that processor.
{ read -r machine </proc/sys/kernel/arch; } 2>/dev/null || [ -z "$mounts" ] || machine=$(uname -m)
tell machine "$machine"
read -r size || exit
for tool in chmod head rm; do
  command -v $tool >/dev/null || { tell lacks $tool && exit 1; }
done
for folder; do try "$folder"; done
if [ "$mounts" ]; then
  while read -r _ folder type options _ <&8; do
    case $type,$options, in
      *,noexec,* | *,ro,*) ;;
      tmpfs,* | ext?,* | xfs,* | btrfs,* | overlay,* | zfs,*) try "$folder" 8<&- ;;
    esac
  done 8</proc/mounts
fi
head -c "$size" >/dev/null # Podman can lose the last words of a process that leaves its input unread
tell nowhere
