#!/bin/sh
# Finds a run's processes where it has no runner, and lists them or stops them.
#
# stop.sh list|stop RUN-ID LOCK-MARK LEADER GRACE, with the grace in hundredths of a second.
action=$1 run_id=$2 lock_mark=$3 leader=$4 grace=$5
# A stop is finished even if the link does not last. Under Kubernetes, closing stderr would end stdin.
trap '' HUP TERM PIPE
exec 9>&2 2>/dev/null

# Without `command eval`, a shell that can't fork exits.
nap() { command eval "sleep $1 || sleep 1"; }

# Sets $now, in hundredths of a second.
clock() {
  read -r now _ </proc/uptime
  now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Adds to $marked the processes whose file in /proc holds the text. It works with no grep, and with no fork.
# The text is both a regex and a glob, because with -F some builds of busybox look no further than a NUL.
find_marked() { # FILE TEXT
  unset files
  command -v grep >/dev/null && command eval 'files=$(exec grep -ls -e "$2" /proc/[0-9]*/"$1")'
  if [ -z "${files+set}" ]; then
    for file in /proc/[0-9]*/"$1"; do
      while read -r line || [ "$line" ]; do
        case $line in *$2*) files="$files $file" && break ;; esac
        line=
      done <"$file"
    done
  fi
  for file in $files; do
    file=${file#/proc/}
    marked="$marked${file%/*} "
  done
}

# Sets $processes to PID:PARENT:SESSION:START-TIME for each that lives. A zombie is dead, unless it has threads.
list_processes() {
  processes=
  for file in /proc/[0-9]*/stat; do
    stat=
    while read -r line; do stat=$line; done <"$file" # a name with a newline in it splits the line
    file=${file#/proc/}
    # shellcheck disable=SC2086 # split into fields
    set -- ${stat##*) }
    [ $# -ge 20 ] && [ "$1:${18}" != Z:1 ] && [ "$1" != X ] && processes="$processes ${file%/*}:$2:$4:${20}"
  done
}

belongs() { # SESSION START-TIME
  case $marked in *" $pid "*) return ;; esac
  case "$members " in *" $parent "*) return ;; esac
  case "$sessions " in *" $1 "*) return ;; esac
  case "$known " in *" $pid:$2 "*) return ;; esac
  [ "$pid" = "$leader" ]
}

# Sets $members to the run's living processes, and $lineage to PID:PARENT for each: by its id in their
# environment, by the inherited mark, and from those by session and descent. Earlier finds are remembered,
# since a death breaks the line of descent.
find_members() {
  marked=' '
  find_marked environ "RUNWATCH_RUN_ID=$run_id"
  find_marked limits "Max file locks            $lock_mark "
  list_processes
  members='' lineage='' grown=1
  while [ "$grown" ]; do
    grown='' others=
    for process in $processes; do
      pid=${process%%:*} rest=${process#*:}
      parent=${rest%%:*} rest=${rest#*:}
      if belongs "${rest%:*}" "${rest#*:}"; then
        members="$members $pid" lineage="$lineage $pid:$parent" known="$known $pid:${rest#*:}" grown=1
        [ "$pid" != "${rest%:*}" ] || sessions="$sessions $pid"
      else
        others="$others $process"
      fi
    done
    processes=$others
  done
  leader=0
}

# A script that waits for a child would otherwise end with it, before its own trap could run.
put_parents_first() {
  unplaced=$members unsorted=$lineage members='' placed=1
  while [ "$placed" ]; do
    placed='' others='' still=
    for process in $unsorted; do
      case "$unplaced " in
        *" ${process#*:} "*) others="$others $process" still="$still ${process%:*}" ;;
        *) members="$members ${process%:*}" placed=1 ;;
      esac
    done
    unsorted=$others unplaced=$still
  done
  members=$members$unplaced
}

# Succeeds if a process catches or ignores a signal, given as its bit.
handles() { # PID BIT
  while read -r field mask; do
    case $field in SigIgn: | SigCgt:) [ $((0x${mask#"${mask%????}"} & $2)) = 0 ] || return 0 ;; esac
  done <"/proc/$1/status"
  return 1
}

is_program() { # PID NAME...
  exe=/proc/$1/exe
  shift
  for name; do
    # shellcheck disable=SC3013
    [ "$exe" -ef "/bin/$name" ] || [ "$exe" -ef "/usr/bin/$name" ] && return
  done
  return 1
}

# A shell that dies of TERM leaves its children to the container's first process, and PostgreSQL takes their
# death for a crash of its own. On INT, a shell first collects its children, and only then dies. Bash does so
# only if they die of INT too. Sets $collecting to the shells that can be ended like that, and $interrupted
# to all that get INT.
choose_signals() {
  collecting=' ' interrupted=' '
  for pid in $members; do
    children=
    for process in $lineage; do [ "${process#*:}" != "$pid" ] || children="$children${process%:*} "; done
    { [ "$children" ] && is_program "$pid" sh dash ash bash && ! handles "$pid" 16384; } || continue
    if is_program "$pid" bash; then
      for child in $children; do
        handles "$child" 16384 || { handles "$child" 2 && ! is_program "$child" sh dash ash bash; } && continue 2
      done
      interrupted=$interrupted$children
    fi
    collecting="$collecting$pid " interrupted="$interrupted$pid "
  done
}

# Fails if there is no process that this user may signal.
signal_members() { # SIGNAL
  reached=1
  for pid in $members; do kill -"$1" "$pid" && reached=0; done
  return $reached
}

# Waits until they are gone or the time has come. A shell that outlives its children gets TERM after all.
outlast() { # TIME
  pause=0.01
  while nap $pause; find_members; clock; [ "$members" ] && [ "$now" -lt "$1" ]; do
    pause=0.1
    for pid in $members; do
      case $collecting in *" $pid "*) ;; *) continue ;; esac
      for process in $lineage; do
        case "$first_lineage " in *" ${process%:*}:$pid "*) continue 2 ;; esac
      done
      kill -TERM "$pid"
    done
  done
}

stop() {
  put_parents_first
  choose_signals
  first_lineage=$lineage reached=1
  for pid in $members; do
    case $interrupted in *" $pid "*) kill -INT "$pid" ;; *) kill -TERM "$pid" ;; esac && reached=0
  done
  clock
  [ $reached = 0 ] && signal_members CONT && outlast $((now + grace))
  for pid in $members; do
    case $collecting in *" $pid "*) ;; *) kill -KILL "$pid" ;; esac
  done
  [ -z "$members" ] || outlast 0
  clock
  patience_ends=$((now + 1000)) refusals=0
  while [ "$members" ] && [ $((now < patience_ends && refusals < 3)) = 1 ]; do
    if signal_members KILL; then refusals=0; else refusals=$((refusals + 1)); fi
    outlast 0
  done
}

known='' sessions='' survivors=
find_members
if [ "$action" = list ]; then
  echo "answer:$members"
elif [ -z "$members" ]; then
  echo answer:0
else
  stop
  for pid in $members; do
    read -r name <"/proc/$pid/comm" || name=
    [ ${#survivors} -gt 200 ] || survivors="$survivors${survivors:+, }$pid $name"
  done
  echo "answer:1 $survivors"
fi
