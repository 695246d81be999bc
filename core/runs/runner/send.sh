# shellcheck shell=sh disable=SC2034,SC2154
# The attendant takes the supervisor's orders during a run, and its sender alone writes to the link.
# They are two, so that a link which takes no output holds up no order.

resume() { # STDOUT-OFFSET STDERR-OFFSET
  note_prefix=
  find_journal || { echo absent && return; }
  # The shell that made it has been retired, and had not come as far as starting anything.
  first_note keeper || { rm -rf "$journal" && echo absent && return; }
  find_helpers
  notes=$journal/notes
  { join_wake && attend "$@"; } || exit
  exec 6>&-
  trap - HUP TERM PIPE
  echo idle
}

# Succeeds once the journal is released, and fails when the link has ended.
attend() { # STDOUT-OFFSET STDERR-OFFSET
  retired=
  trap - HUP
  trap '' TERM
  send "$@" &
  sender=$!
  trap 'retired=1' HUP
  while [ -z "$retired" ] && read -r order details; do
    case $order in
      ack) keep acked "$details" ;;
      ping) echo ping >&6 ;;
      trim) command eval 'trim o "${details% *}"; trim e "${details#* }"' ;;
      release) break ;;
    esac
    order=
  done
  kill -HUP $sender
  echo "leave $$" >&6
  collect $sender
  [ "$order" = release ] && remove_journal
}

remove_journal() {
  find_helpers
  if ! helper_alive "$keeper" "$journal/notes"; then
    # It may have been killed before it could end these.
    keeper=$$
    helper_alive "$timer" "$journal/notes" && kill -USR1 "$timer"
    end_input "$journal/notes"
  fi
  rm -rf "$journal" || rm -rf "$journal"
  # An earlier shell may be waiting to learn that.
  [ "$keeper" = $$ ] || kill -HUP "$keeper"
  return 0
}

# Gives back the space that a burst or a break took, down to the last two segments.
trim() { # STREAM ACKNOWLEDGED
  while list_segments "$1" $(($2 + 1)) && [ "$oldest_end" -le "$2" ]; do
    set -- "$1" "$2" "$journal/$1".*.*
    [ $# -gt 4 ] && rm -f "$oldest" || return
  done
}

send() { # STDOUT-OFFSET STDERR-OFFSET
  trap - HUP PIPE
  exec 3<"$notes"
  out_at=$1 err_at=$2 out_segment='' err_segment='' keeper=0 out_pump=0 err_pump=0 polled=0 order=
  clock
  echo "attached $now"
  send_notes
  while [ "$order" != "leave $$" ]; do
    # Each is read before what it speaks of: a helper seen dead has written its last, and an end mark
    # comes after the note that announces it.
    vitals=
    if [ "$order" = ping ]; then
      for helper in $keeper $out_pump $err_pump; do
        [ "$helper" != 0 ] && helper_alive "$helper" /proc/self/fd/3 && vitals="$vitals 1" || vitals="$vitals 0"
      done
    fi
    find_head o "$out_pump"
    out_head=$head out_base=$head_base busy=$((head_reads > 1))
    find_head e "$err_pump"
    err_head=$head err_base=$head_base busy=$((busy || head_reads > 1))
    send_notes
    while [ $((out_at < out_head || err_at < err_head)) = 1 ] && [ -e "$journal/notes" ]; do
      at=$out_at open=$out_segment
      send_frame o 4 "$out_head" "$out_base"
      out_at=$at out_segment=$open at=$err_at open=$err_segment
      send_frame e 5 "$err_head" "$err_base"
      err_at=$at err_segment=$open
    done
    [ $busy = $polled ] || echo "polled $((polled = busy))"
    [ -z "$vitals" ] || echo "pong$vitals"
    read -r order <&6 || return
  done
}

send_notes() {
  while read -r word noted <&3; do
    take_helper
    printf 'note %s %s\n' "$word" "$noted"
  done
}

send_frame() { # STREAM DESCRIPTOR HEAD HEAD-SEGMENT; moves $at, and keeps the segment $open
  [ "$at" -lt "$3" ] || return
  end=$3
  case $open in
    "$journal/$1.$4".*) ;;
    *) open_segment "$@" || return ;;
  esac
  block=$((end - at > 131072 ? 131072 : end - at))
  count=$(((end - at) / block > frame_blocks ? frame_blocks : (end - at) / block))
  echo "data $1 $at $((block * count))"
  copy "$2" bs=$block count=$count
  # A segment is renamed before it is overwritten.
  if [ -e "$open" ]; then
    echo ok
    at=$((at + block * count))
  else
    echo void
    open=
  fi
}

# Opens the segment that holds $at, and lowers $end to its end. Moves $at on if that output is gone.
open_segment() {
  best='' best_from=-1
  for segment in "$journal/$1".[0-9]*.*; do
    [ -e "$segment" ] || continue
    from=${segment%.*}
    from=${from##*.}
    if [ "$from" -gt "$at" ]; then
      end=$((from < end ? from : end))
    elif [ "$from" -gt "$best_from" ]; then
      best=$segment best_from=$from
    fi
  done
  if [ -z "$best" ] || [ $((at - best_from)) -ge "${best##*.}" ]; then
    at=$end
    echo "skip $1 $at"
    return 1
  fi
  [ "$best" != "$open" ] || return 0
  open=
  eval "command exec $2<\"\$best\"" || return
  [ "$at" = "$best_from" ] || copy "$2" bs=1 skip=$((at - best_from)) count=0
  open=$best
}

# HUP is trapped just for now, so that dd is collected, yet HUP can end a write to a stuck link.
copy() { # DESCRIPTOR OPERAND...
  descriptor=$1
  shift
  trap exit HUP
  dd "$@" <&"$descriptor" || exit
  trap - HUP
}
