# shellcheck shell=sh disable=SC2034,SC2154
# The keeper: the shell itself, which makes the journal, runs the command and notes how it ended.
# An order sets the run's variables and defines `prepare` (its environment) and `through_env`.

start() { # PROGRAM [ARGUMENT...]
  note_prefix=
  if find_journal; then echo taken && return; fi
  make_journal || { echo nowhere && return; }
  # From here on HUP can't end this shell, and a later one finds the keeper's note.
  trap '' HUP TERM PIPE
  pump o &
  out_pump=$!
  pump e &
  err_pump=$!
  note pumps $out_pump $err_pump
  holder=
  if [ "$with_input" ]; then
    hold_input &
    holder=$!
  fi
  { exec <&8 7>&- 8<&- 9>&- && attend 0 0; } &
  attendant=$!
  run_command "$@"
  [ -e "$journal/notes" ] || remake_journal
  wake
  first_note exit stop
  [ "$word" = stop ] || mark_ends
  [ -z "$holder" ] || { kill -9 "$holder" && wait "$holder"; }
  end_timer
  collect $attendant
  released=$?
  while [ $released != 0 ] && [ -e "$journal/notes" ] && pumps_alive; do wait; done
  # Pumps that are still there after this serve a daemon which the command left.
  for _ in 1 2 3 4 5 6 7 8 9 10; do pumps_alive && nap 0.02; done
  pumps_alive || wait $out_pump $err_pump
  exec 7>&-
  [ $released = 0 ] || exit
  trap - HUP TERM PIPE
  echo idle
}

make_journal() {
  eval "set -- $journal_dirs"
  for folder; do
    journal=$folder/$journal_name
    # The plain mkdir is the lock that keeps a command from starting twice.
    { [ -d "$folder" ] && mkdir -m 700 "$journal"; } || continue
    mkfifo "$journal/o" "$journal/e" "$journal/wake" ${with_input:+"$journal/in" "$journal/in.end"} &&
      printf %32768s '' >"$journal/o.-1.32768" && printf %32768s '' >"$journal/o.0.32768" &&
      printf %32768s '' >"$journal/e.-1.32768" && printf %32768s '' >"$journal/e.0.32768" &&
      keep o-head "0 0 1" && keep e-head "0 0 1" && keep acked "0 0 0" &&
      { [ -z "$with_input" ] || keep fed "0 0"; } &&
      command exec 7>>"$journal/notes" && note keeper $$ && return
    rm -rf "$journal"
  done
  return 1
}

# Something emptied the folder. The lock and the exit status must still be there after a break.
remake_journal() {
  mkdir -m 700 "$journal" && printf '%s\n' "keeper $$" "spoiled o" "exit $status $now" >"$journal/notes"
}

pumps_alive() { helper_alive "$out_pump" /proc/self/fd/7 || helper_alive "$err_pump" /proc/self/fd/7; }

# An end mark follows each stream down its own pipe, since a daemon may keep that open.
mark_ends() {
  for stream in o e; do
    [ -p "$journal/$stream" ] && printf '%send\n' "$mark" 1<>"$journal/$stream"
  done
}

# With nowhere to write, output and notes go straight to the link.
pass_through() { # PROGRAM [ARGUMENT...]
  journal='' note_prefix=$mark
  exec 7>&1
  if [ "$with_input" ]; then
    trap : HUP TERM PIPE
    relay_input | run_to_link "$@"
  else
    exec </dev/null
    run_to_link "$@"
  fi
  exit
}

run_to_link() {
  exec 8<&0
  trap '' HUP TERM PIPE
  run_command "$@"
  end_timer
  note end
  note end 7>&9
}

# In the foreground, because `command &` would ignore INT and QUIT for good.
run_command() {
  clock
  timer=
  if [ $((timeout + idle_timeout)) != 0 ]; then
    keep_time &
    timer=$!
  fi
  count_oom_kills
  oom_kills_before=$oom_kills
  trap : HUP TERM PIPE
  (launch "$@")
  status=$?
  clock
  [ $status != 137 ] || { count_oom_kills && [ "$oom_kills" = "$oom_kills_before" ]; } || note oom
  note exit $status "$now"
}

count_oom_kills() {
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r "$file" ] || continue
    while read -r word oom_kills; do [ "$word" = oom_kill ] && return; done <"$file"
  done
  oom_kills=0
}

# A trapped signal interrupts `wait`.
collect() { # PID
  until wait "$1"; do
    collected=$?
    [ $collected -gt 128 ] && kill -0 "$1" || return $collected
  done
}
