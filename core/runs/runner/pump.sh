# shellcheck shell=sh disable=SC2034,SC2154
# A pump moves one stream from the command's pipe into the journal.
#
# Its segments are files named STREAM.OFFSET.SIZE, each ending where the next begins. A segment's space is
# claimed before anything is read into it, so a full disk loses nothing, and the oldest is used again once
# acknowledged, so that claiming costs next to nothing. STREAM-head holds "OFFSET SEGMENT READS": READS is
# how many the current dd takes (above 1 it has to be polled), or 0 while the pump waits for room.

pump() { # STREAM DESCRIPTOR
  aside
  stream=$1
  pipe_of self "$2" "$stream"
  # Others reach the pipe as descriptor 4, because 0 is something else during each `read`.
  exec <"$pipe" 4<&0 5>&-
  command exec 3<>"$journal/$stream.0.32768" || drain
  at=0 base=0 size=32768 reads=1 quick=0 unanswered=0 waited=0 acks='' spoiled='' opened=0 growing=1
  while :; do
    room=$((base + size - at))
    if [ $((room == 0 || (reads > 1 && room < size / 4))) = 1 ]; then
      next_segment
      room=$size
      publish $reads
    fi
    count=$((room < reads ? 1 : reads))
    block=$((room / count > 65536 ? 65536 : room / count))
    before=$at
    [ -z "$offsets" ] || clock
    began=$now
    take
    [ "$taken" != 0 ] || [ $at != $before ] || break
    journal_intact || drain
    [ -z "$offsets" ] || pace
    publish $reads
  done
  note eof "$stream" $at
  wake
}

take() {
  if [ "$offsets" ]; then
    command eval 'dd bs=$block count=$count >&3'
    taken=$?
    read -r _ length </proc/self/fdinfo/3 && at=$((base + length))
  else
    report=$(dd bs="$block" count=1 2>&1 >&3)
    taken=$?
    report=${report##*"$newline"}
    case $report in [0-9]*byte*) at=$((at + ${report%% *})) ;; *) taken=1 ;; esac
  fi
  case $taken in
    0) ;;
    2 | 126 | 127) nap 0.1 ;; # dd never ran, so it read nothing
    *) [ "$spoiled" ] || note spoiled "$stream" && spoiled=1 ;;
  esac
}

# One read a dd shows each line at once. Only while reads keep coming fast does a dd take many.
pace() {
  clock
  if [ $((now - began)) -lt $((count * 2)) ]; then quick=$((quick + 1)); else quick=0 reads=1; fi
  [ $quick -lt 8 ] || reads=$((reads < 64 ? reads * 4 : 128))
}

publish() { # READS
  keep "$stream-head" "$at $base $1"
  read_acks
  # With no sender, or a stuck one, nothing empties that pipe, and it must never fill.
  unanswered=$((unanswered + 1))
  [ $unanswered -gt 500 ] || wake
}

read_acks() {
  recall acked && [ "$value" != "$acks" ] || return
  acks=$value unanswered=0 waited=0
  [ "$stream" = o ] || value=${value#* }
  acked=${value%% *}
}

# Sets $oldest and its $oldest_size and $oldest_end, and the $total size.
list_segments() { # STREAM END
  oldest='' oldest_end=$2 total=0
  for segment in "$journal/$1".*.*; do
    from=${segment%.*}
    from=${from##*.}
    [ "$from" != '*' ] || return
    total=$((total + ${segment##*.}))
    if [ -z "$oldest" ] || [ "$from" -lt "$oldest_from" ]; then
      [ -z "$oldest" ] || oldest_end=$oldest_from
      oldest=$segment oldest_from=$from oldest_size=${segment##*.}
    elif [ "$from" -lt "$oldest_end" ]; then
      oldest_end=$from
    fi
  done
}

next_segment() {
  naps=0 tried='' flooding=$((reads > 1 && now - opened < 20))
  until try_segment; do
    journal_intact || drain
    [ $naps != 0 ] || publish 0
    naps=$((naps + 1))
    if [ $((naps < 50 && total <= 16777216)) = 1 ]; then
      nap 0.005 && waited=$((waited + 5))
    elif [ $naps -lt 50 ]; then # so much takes a while to send
      nap 0.04 && waited=$((waited + 40))
    else
      nap 0.1 && waited=$((waited + 100))
      [ $((naps % 10)) != 0 ] || tried=
    fi
  done
  [ -z "$offsets" ] || clock
  base=$at opened=$now
  exec 3<>"$journal/$stream.$at.$size"
}

try_segment() {
  read_acks
  list_segments "$stream" "$at" || return
  size=$oldest_size
  if [ "$oldest_end" -le "${acked:-0}" ]; then
    # Each segment costs some processes, so a flood trades its small ones for large ones.
    if [ $((size < 4194304 && total > 16777216)) = 1 ]; then
      command eval 'rm "$oldest"' && try_segment
      return
    fi
    if [ $((flooding && growing && total <= 16777216 && total < at)) = 1 ]; then
      claim_segment && return
      growing=0 size=$oldest_size
    fi
    reuse_oldest
    return
  fi
  # Past 48 MiB, a supervisor that is merely a little behind is worth waiting for.
  if [ -z "$tried" ] && [ $((total < 50331648 || waited > 200)) = 1 ]; then
    claim_segment && return
    tried=1 size=$oldest_size
  fi
  # Nobody has answered for long: the command goes on, at the cost of the oldest output. Not so once it
  # has ended, when the end mark could be what is overwritten.
  [ "$waited" -ge "$patience" ] && ! first_note exit stopped && reuse_oldest
}

reuse_oldest() { command eval 'mv "$oldest" "$journal/$stream.$at.$size"'; }

claim_segment() {
  size=$((total > 8388608 ? 8388608 : total))
  size=$((size > journal_limit - total ? journal_limit - total : size))
  [ $size -ge 32768 ] && measure_space || return
  size=$(((size > spare ? spare : size) / 32768 * 32768))
  [ $size -gt 0 ] || return
  segment=$journal/$stream.$at.$size
  command eval 'dd if=/dev/zero of="$segment" bs=32768 count=$((size / 32768))' && return
  command eval 'rm -f "$segment"'
  return 1
}

# Sets $spare to what the journal may still take: both streams together get a quarter of the free space.
measure_space() {
  held=0 spare=$size
  for segment in "$journal"/[oe].*.*; do held=$((held + ${segment##*.})); done
  capture df -Pk "$journal" || return 0
  # shellcheck disable=SC2086
  set -- ${captured##*"$newline"}
  case $3$4 in '' | *[!0-9]*) return 0 ;; esac
  free=$(($4 * 1024))
  case $1 in tmpfs | shm | none)
    for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
      { read -r memory <"$file" && [ "$memory" != max ]; } || continue
      memory=$((memory - $3 * 1024))
      free=$((memory < free ? memory : free))
    done
    ;;
  esac
  spare=$(((free + held) / 4 - held))
}

# The journal is gone, but a daemon that the command left must not die of a closed pipe.
drain() {
  note spoiled "$stream"
  trap - TERM
  exec cat 3>&- 4<&- 6>&- 7>&-
}

# Sets $head, $head_base and $head_reads: how far a pump has come, even in the middle of a dd.
find_head() { # STREAM PUMP
  recall "$1-head" || { head=0 head_base=0 head_reads=1 && return; }
  head=${value%% *} head_reads=${value##* } head_base=${value#* } seen=$value
  head_base=${head_base% *}
  [ "$head_reads" -gt 1 ] && helper_alive "$2" "$journal/notes" || return 0
  read -r _ length <"/proc/$2/fdinfo/3" && recall "$1-head" && [ "$value" = "$seen" ] || return 0
  head=$((head_base + length > head ? head_base + length : head))
}
