# shellcheck shell=sh disable=SC2034,SC2154
# The keeper: the shell itself, which makes the journal, runs the command and notes how it ended.
# An order sets the run's variables and defines `prepare` (its environment) and `through_env`.

start() { # PROGRAM [ARGUMENT...]
  note_prefix=
  if find_journal; then echo taken && return; fi
  { has_room_for_helpers && make_journal; } || { echo nowhere && return; }
  # From here on HUP can't end this shell, and a later one finds the keeper's note.
  trap '' HUP TERM PIPE
  open_pipe 6 wake
  holder=0
  if [ "$with_input" ]; then
    open_pipe 3 in && open_pipe 4 in.end
    hold_input &
    holder=$!
    note holder $holder
    pipe_of self 3 in && exec 3<"$pipe"
  fi
  open_pipe 4 o && open_pipe 5 e
  pump o 4 &
  out_pump=$!
  pump e 5 &
  err_pump=$!
  note pumps $out_pump $err_pump
  pipe_of self 4 o && exec 4>"$pipe"
  pipe_of self 5 e && exec 5>"$pipe"
  pipe_of $$ 7 notes && notes=$pipe # which the command can't delete before the sender has it
  { exec <&8 3<&- 4>&- 5>&- 7>&- 8<&- 9>&- && attend 0 0; } &
  attendant=$!
  run_command "$@"
  [ -e "$journal/notes" ] || remake_journal
  exec 3<&- 4>&- 5>&-
  wake
  end_input /proc/self/fd/7
  first_note exit stop
  [ "$word" = stop ] || { await_streams && mark_ends /proc/self/fd/7; }
  end_timer
  [ "$holder" = 0 ] || wait "$holder"
  collect $attendant
  released=$?
  while [ $released != 0 ] && [ -e "$journal/notes" ] && pumps_alive; do wait; done
  # Pumps that are still there after this serve a daemon which the command left.
  for _ in 1 2 3 4 5 6 7 8 9 10; do pumps_alive && nap 0.02; done
  pumps_alive || wait $out_pump $err_pump
  exec 6>&- 7>&-
  [ $released = 0 ] || exit
  trap - HUP TERM PIPE
  echo idle
}

# Near a limit on processes, a command can still pass its output straight through.
has_room_for_helpers() {
  for folder in /sys/fs/cgroup /sys/fs/cgroup/pids; do
    [ -r "$folder/pids.max" ] && read -r most <"$folder/pids.max" && [ "$most" != max ] &&
      read -r used <"$folder/pids.current" && [ $((most - used)) -lt 12 ] && return 1
  done
  return 0
}

make_journal() {
  eval "set -- $journal_dirs"
  for folder; do
    journal=$folder/$journal_name
    # The plain mkdir is the lock that keeps a command from starting twice.
    { [ -d "$folder" ] && mkdir -m 700 "$journal"; } || continue
    { [ "$anonymous" ] || mkfifo "$journal/o" "$journal/e" "$journal/wake" "$journal/in" "$journal/in.end"; } &&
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
  mkdir -m 700 "$journal" || return
  {
    cat /proc/$$/fd/7 || printf '%s\n' "keeper $$" "command 0 0" "exit $status $now"
    echo spoiled o
  } >"$journal/notes"
}

pumps_alive() { helper_alive "$out_pump" /proc/self/fd/7 || helper_alive "$err_pump" /proc/self/fd/7; }

# What the command left may still be passing its output on, as after `exec > >(tee log)`. That gets
# 0.4 s of quiet, 2 s in all, or 8 MiB. Time during which a pump holds it back does not count.
await_streams() {
  pumps_alive && nap 0.002
  quiet=0 waited=0 heads='' first=
  while pumps_alive && [ $((quiet < 20 && waited < 100)) = 1 ]; do
    watch_output && quiet=0
    [ $((out_head + head - ${first:=$((out_head + head))})) -lt 8388608 ] || break
    if [ $((out_reads * head_reads)) = 0 ]; then
      nap 0.1
    else
      nap 0.02
      quiet=$((quiet + 1)) waited=$((waited + 1))
    fi
  done
  return 0
}

# An end mark follows each stream down its own pipe, since a daemon may keep that open.
mark_ends() { # NOTES
  helper_alive "$out_pump" "$1" && pipe_of "$out_pump" 4 o && printf '%send\n' "$mark" 1<>"$pipe"
  helper_alive "$err_pump" "$1" && pipe_of "$err_pump" 4 e && printf '%send\n' "$mark" 1<>"$pipe"
}

# With nowhere to write, output and notes go straight to the link.
pass_through() { # PROGRAM [ARGUMENT...]
  journal='' note_prefix=$mark
  exec 6>/dev/null 7>&1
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
  note over
  note over 7>&9
}

# In the foreground, because `command &` would ignore INT and QUIT for good.
run_command() {
  clock
  timer=0
  if [ $((timeout + idle_timeout)) != 0 ]; then
    keep_time &
    timer=$!
    note timer $timer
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
