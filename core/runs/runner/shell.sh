# shellcheck shell=sh disable=SC2034,SC2154
# The runner: these files are joined and fed to `sh -s` in the target, and then so are its orders.
# docs/architecture.md describes the protocol. This file holds what the others share.
#
# Descriptors: 7 the run's notes, 8 the orders, 9 the real stderr.
# HUP means "this shell's link is dead": whatever talks to the supervisor leaves, and the rest ignore it.
# Every helper is waited for, because a container's first process may never collect orphans.

newline='
'

greet() { # END-OF-GREETING
  exec 8<&0 9>&2 2>/dev/null
  image_path=$PATH
  PATH=$PATH:/usr/bin:/bin:/usr/sbin:/sbin
  export LC_ALL=C
  unset CDPATH
  has=
  for tool in cat dd env head mkdir mkfifo mv rm setsid sleep tee wc; do
    command -v "$tool" >/dev/null && has="$has $tool"
  done
  proc='' offsets='' locks=
  [ -r /proc/self/stat ] && proc=1 has="$has proc"
  read -r word _ </proc/self/fdinfo/1 && [ "$word" = pos: ] && offsets=1
  for flag in -x -w; do
    # shellcheck disable=SC3045
    [ -z "$locks" ] && [ -r /proc/self/limits ] && ulimit "$flag" >/dev/null && locks=$flag has="$has locks"
  done
  locate setsid "$PATH" && setsid=$found || setsid=
  locate env "$PATH" && env=$found
  locate sh "/bin:$PATH" && sh=$found
  # Some builds of busybox run their own applet in place of the program that PATH names.
  applets=
  PATH=/nonexistent command -v cat >/dev/null && applets=1
  echo "hello$has"
  cat /proc/$$/environ || printf 'PATH=%s' "$image_path"
  echo "$1"
}

# Sets $found. Fails with 127 if there is no such program, and 126 if it can't be run.
locate() { # PROGRAM PATH
  missing=127
  case $1 in
    */*) rest=: ;;
    *) rest=$2: ;;
  esac
  while [ "$rest" ]; do
    folder=${rest%%:*} rest=${rest#*:}
    case $1 in
      */*) found=$1 ;;
      *) found=${folder:-.}/$1 ;;
    esac
    [ -f "$found" ] && [ -x "$found" ] && return
    [ "$1" ] && [ -e "$found" ] && missing=126
  done
  return $missing
}

# Begins a helper that outlives the link.
aside() {
  trap '' HUP TERM PIPE
  exec </dev/null >/dev/null 8<&- 9>&-
}

# Without `command eval`, a shell that can't fork exits.
nap() { command eval "sleep $1 || sleep 1"; }

# Sets $now, in hundredths of a second.
clock() {
  if [ "$proc" ] && read -r now _ </proc/uptime; then
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
  else
    now=$(($(date +%s) * 100))
  fi
}

# Notes are appended to a block that the file already has, so a full disk allows them.
note() { printf '%s%s\n' "$note_prefix" "$*" >&7; }

# Sets $noted to the rest of the first note that begins with either word, and $word to which.
first_note() { # WORD [WORD]
  while read -r word noted; do
    [ "$word" = "$1" ] || [ "$word" = "${2-$1}" ] && return
  done <"$journal/notes"
  word='' noted=
  return 1
}

# A value is overwritten in place, and written twice so that a reader can tell a torn one.
keep() { echo "$2|$2" 1<>"$journal/$1"; }

recall() { # NAME; sets $value
  for _ in 1 2 3 4 5 6 7 8 9; do
    read -r twice <"$journal/$1" || return
    [ "${twice%|*}" = "${twice#*|}" ] && value=${twice%|*} && return
  done
  return 1
}

# Opened both ways, a FIFO never waits for a reader, and forgets what nobody was there to read.
wake() { [ -p "$journal/wake" ] && echo 1<>"$journal/wake"; }

# A helper is known by the notes that it holds open: that rules out zombies and reused ids.
helper_alive() { # PID NOTES
  # shellcheck disable=SC3013
  if [ "$proc" ]; then [ "/proc/$1/fd/7" -ef "$2" ]; else kill -0 "$1"; fi
}

find_journal() {
  eval "set -- $journal_dirs"
  for folder; do
    journal=$folder/$journal_name
    [ -d "$journal" ] && [ ! -h "$journal" ] && return
  done
  journal=
  return 1
}

# Sets $pids to the processes whose file in /proc holds the text. It works with no grep, and with no fork.
matching() { # FILE TEXT
  pids=
  [ "$proc" ] || return 0
  if ! command eval 'files=$(grep -lsF -e "$2" /proc/[0-9]*/"$1"; [ $? -le 2 ])'; then
    files=
    for file in /proc/[0-9]*/"$1"; do
      while read -r line || [ "$line" ]; do
        case $line in *"$2"*) files="$files $file" && break ;; esac
        line=
      done <"$file"
    done
  fi
  for file in $files; do
    file=${file#/proc/}
    pids="$pids ${file%/*}"
  done
}
