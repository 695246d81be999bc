# shellcheck shell=sh disable=SC2034,SC2154
# The runner: these files are joined and fed to `sh -s` in the target, and then so are its orders.
# docs/architecture.md describes the protocol. This file holds what the others share.
#
# Descriptors: 6 wakes the sender, 7 the run's notes, 8 the orders, 9 the real stderr.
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
  for tool in cat dd env head mkdir mkfifo mv rm setsid sleep tee wc grep df; do
    command -v "$tool" >/dev/null && has="$has $tool"
  done
  proc='' offsets='' locks=
  [ -r /proc/self/stat ] && proc=1 has="$has proc"
  read -r word _ </proc/self/fdinfo/1 && [ "$word" = pos: ] && offsets=1
  for flag in -x -w; do
    # shellcheck disable=SC3045
    [ -z "$locks" ] && [ -r /proc/self/limits ] && ulimit "$flag" >/dev/null && locks=$flag has="$has locks"
  done
  anonymous=$proc
  [ "$proc" ] && open_pipe 3 && [ -p /proc/self/fd/3 ] || anonymous=
  exec 3>&-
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
  exec >/dev/null 8<&- 9>&-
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

# Opens a pipe both ways. A here-document gives one with no name, which `grep -r /tmp` can't read from
# and /dev/stdin can be opened on. Where that does not work, the journal has FIFOs.
open_pipe() { # DESCRIPTOR NAME
  if [ "$anonymous" ]; then
    command eval "exec $1<<END$newline${newline}END" && read -r _ <&"$1" &&
      command eval "exec $1<>/proc/self/fd/$1"
  else
    command eval "exec $1<>\"\$journal/$2\""
  fi
}

# Sets $pipe to a path that opens another end of a pipe which a process holds.
pipe_of() { # PID DESCRIPTOR NAME
  if [ "$proc" ]; then pipe=/proc/$1/fd/$2; else pipe=$journal/$3; fi
}

wake() { echo >&6; }

# Sets $keeper, $out_pump, $err_pump, $holder and $timer, in a shell that did not start them.
find_helpers() {
  keeper=0 out_pump=0 err_pump=0 holder=0 timer=0
  while read -r word noted; do take_helper; done <"$journal/notes"
}

take_helper() {
  case $word in
    keeper) keeper=$noted ;;
    pumps) out_pump=${noted% *} err_pump=${noted#* } ;;
    holder) holder=$noted ;;
    timer) timer=$noted ;;
  esac
}

join_wake() {
  for helper in $keeper $out_pump $err_pump; do
    helper_alive "$helper" "$journal/notes" && pipe_of "$helper" 6 wake && command exec 6<>"$pipe" && return
  done
  open_pipe 6 wake
}

# Whether the journal is still the one whose notes this process holds.
# shellcheck disable=SC3013
journal_intact() { if [ "$proc" ]; then [ "$journal/notes" -ef /proc/self/fd/7 ]; else [ -e "$journal/notes" ]; fi; }

# A helper is known by the notes that it holds open: that rules out zombies and reused ids.
helper_alive() { # PID NOTES
  # shellcheck disable=SC3013
  if [ "$proc" ]; then [ "/proc/$1/fd/7" -ef "$2" ]; else [ "$1" != 0 ] && kill -0 "$1"; fi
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

# Sets $captured to a tool's output. Fails if the tool is missing or was killed, or if no process can be had.
# With `exec`, nothing forks inside the substitution, where busybox would spin on the error.
capture() { # TOOL ARGUMENT...
  case "$has " in *" $1 "*) ;; *) return 1 ;; esac
  unset captured
  command eval 'captured=$(exec "$@")'
  [ $? -le 2 ] && [ "${captured+set}" ]
}

# Sets $pids to the processes whose file in /proc holds the text. It works with no grep, and with no fork.
# The text is both a regex and a glob, because with -F some builds of busybox look no further than a NUL.
matching() { # FILE TEXT
  pids=
  [ "$proc" ] || return 0
  if ! capture grep -ls -e "$2" /proc/[0-9]*/"$1"; then
    captured=
    for file in /proc/[0-9]*/"$1"; do
      while read -r line || [ "$line" ]; do
        case $line in *$2*) captured="$captured $file" && break ;; esac
        line=
      done <"$file"
    done
  fi
  for file in $captured; do
    file=${file#/proc/}
    pids="$pids ${file%/*}"
  done
}
