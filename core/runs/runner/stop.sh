# shellcheck shell=sh disable=SC2034,SC2154
# Deadlines, and finding and ending a run's processes.

keep_time() {
  inherited=$!
  trap '[ "$!" = "$inherited" ] || kill -9 $!; wait; exit' USR1
  aside
  exec 3<&- 4>&- 5>&-
  # Where the clock counts whole seconds, it must not make a deadline early.
  [ "$proc" ] || now=$((now + 100))
  deadline=$((now + timeout)) active=$now heads=
  while :; do
    clock
    left=8640000
    if [ "$timeout" != 0 ]; then
      left=$((deadline - now))
      [ $left -ge 0 ] || { why=timeout && break; }
    fi
    if [ "$idle_timeout" != 0 ]; then
      watch_output && active=$now
      [ $((now - active)) -le "$idle_timeout" ] || { why=idle && break; }
      step=$((idle_timeout > 10000 ? 500 : idle_timeout / 20))
      left=$((step < left ? step : left))
    fi
    if [ $left -ge 100 ]; then
      command eval 'sleep $((left / 100)) &' && wait $!
    else
      nap 0.05
    fi
  done
  trap '' USR1
  keeper=$$ leader=
  until command eval 'stop $why'; do nap 0.1; done
}

end_timer() {
  [ "$timer" != 0 ] || return 0
  kill -USR1 "$timer"
  collect "$timer"
}

# Whether there was output since the last look. A pump that waits for room is holding some back.
watch_output() {
  find_head o "$out_pump"
  out_head=$head out_reads=$head_reads
  find_head e "$err_pump"
  before=${heads:-0 0} heads="$out_head $head"
  [ "$heads" != "$before" ] || [ $((out_reads * head_reads)) = 0 ]
}

# The order to stop a run from another shell. It finishes even if the link does not last.
halt() { # WHY
  trap '' HUP TERM PIPE
  note_prefix=
  exec 6>/dev/null 7>/dev/null
  if find_journal && first_note keeper; then
    find_helpers
    join_wake
    exec 7>>"$journal/notes"
  else
    journal=
  fi
  signalled='' survivors=
  stop "$1"
  exec 6>&- 7>&-
  echo "halted ${signalled:-0} $survivors"
  trap - HUP TERM PIPE
}

# The order to look without touching.
count_processes() {
  known='' sessions=
  census
  echo "processes$members"
}

# For a run whose keeper was killed before it could.
close_streams() {
  find_journal && find_helpers && mark_ends "$journal/notes"
  echo idle
}

stop() { # WHY
  note stop "$1"
  if [ -e "$journal/notes" ]; then
    # Whichever was noted first, the exit or a stop, is how the run ended.
    first_note exit stop
    [ "$word" = stop ] || return 0
    wake
    await_note command exit
    first_note command && helper_alive "$keeper" "$journal/notes" && leader=${noted% *}
  fi
  known='' sessions=
  census
  signalled=$((${#members} > 0))
  put_parents_first
  clock
  signal_members TERM && signal_members CONT && outlast $((now + grace))
  clock
  patience_ends=$((now + 1000)) refusals=0
  while [ "$members" ] && [ $((now < patience_ends && refusals < 3)) = 1 ]; do
    if signal_members KILL; then refusals=0; else refusals=$((refusals + 1)); fi
    outlast "$now"
  done
  survivors=
  for pid in $members; do
    read -r name <"/proc/$pid/comm" || name=
    [ ${#survivors} -gt 200 ] || survivors="$survivors${survivors:+, }$pid $name"
  done
  [ -e "$journal/notes" ] && [ -z "$members" ] && await_note exit
  note stopped "$now" "$survivors"
  [ -z "$journal" ] || { wake && mark_ends /proc/self/fd/7; }
  return 0
}

await_note() {
  for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
    first_note "$@" || ! helper_alive "$keeper" "$journal/notes" && return
    nap 0.02
  done
}

# A script that waits for a child would otherwise end with it, before its own trap could run.
put_parents_first() {
  unplaced=$members members='' placed=1
  while [ "$placed" ]; do
    placed='' others='' still=
    for process in $lineage; do
      case "$unplaced " in
        *" ${process#*:} "*) others="$others $process" still="$still ${process%:*}" ;;
        *) members="$members ${process%:*}" placed=1 ;;
      esac
    done
    lineage=$others unplaced=$still
  done
  members=$members$unplaced
}

# Fails if there is no process that this user may signal.
signal_members() {
  reached=1
  for pid in $members; do kill -"$1" "$pid" && reached=0; done
  return $reached
}

outlast() { # TIME
  pause=0.01
  while nap $pause; census; clock; [ "$members" ] && [ "$now" -lt "$1" ]; do pause=0.1; done
}

# Sets $members to the run's living processes: by its id in their environment, by the inherited mark, and
# from those by session and descent. Earlier finds are remembered, since a death breaks the line of descent.
census() {
  matching environ "RUNWATCH_RUN_ID=$run_id"
  marked=$pids
  matching limits "Max file locks            $lock_mark "
  marked="$marked$pids "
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
}

belongs() { # SESSION START-TIME
  case $marked in *" $pid "*) return ;; esac
  case "$members " in *" $parent "*) return ;; esac
  case "$sessions " in *" $1 "*) return ;; esac
  case "$known " in *" $pid:$2 "*) return ;; esac
  [ "$pid $parent" = "$leader $keeper" ]
}

# Sets $processes to PID:PARENT:SESSION:START-TIME for each that lives. A zombie is dead, unless it has threads.
list_processes() {
  processes=
  if [ "$proc" ]; then
    # A command that has used up the limit on processes leaves none for cat.
    if capture cat /proc/[0-9]*/stat; then
      table=$captured
    else
      table=
      for file in /proc/[0-9]*/stat; do
        while read -r line; do table=$table$line$newline; done <"$file"
      done
    fi
  else
    table=$(ps -axo pid=,ppid=,pgid=,state=)
  fi
  set -f
  IFS=$newline
  # shellcheck disable=SC2086
  set -- $table
  unset IFS
  for line; do
    # shellcheck disable=SC2086
    if [ "$proc" ]; then
      # A name with a newline in it splits its line, and the id is on the first part.
      case $line in [0-9]*' ('*) pid=${line%% *} ;; esac
      set -- ${line##*) }
      [ $# -ge 20 ] && [ "$1:${18}" != Z:1 ] && [ "$1" != X ] && processes="$processes $pid:$2:$4:${20}"
    else
      set -- $line
      case $4 in Z*) ;; *) processes="$processes $1:$2:$3:0" ;; esac
    fi
  done
  set +f
}
