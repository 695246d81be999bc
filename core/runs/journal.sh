#!/bin/sh
# Reads the shell journal of a run that was started before the runner came in, and starts nothing.
#
# journal.sh NAME BRIDGE-NAME FOLDER... It takes an order a line, and ends each answer with `done`.
#
# A journal is a folder. `notes` has a line for each thing that happened. A stream, `o` or `e`, is in segments
# named STREAM.OFFSET.SIZE, which are renamed before they are used again. STREAM-head has "OFFSET SEGMENT
# READS", and `acked` has what may be overwritten; both are written twice, so that a torn one shows.
name=$1 bridge=$2
shift 2
exec 9>&2 2>/dev/null
journal=
for folder; do
  [ -d "$folder/$name" ] && [ ! -h "$folder/$name" ] && journal=$folder/$name
  # Nothing serves its bridge any more, so its clients are told to end rather than left waiting.
  [ -d "$folder/$bridge" ] || continue
  rm -f "$folder/$bridge/wake"
  for session in "$folder/$bridge"/s.*; do [ -p "$session" ] && echo end 1<>"$session"; done
  rm -rf "${folder:?}/$bridge"
done

recall() { # NAME; sets $value
  read -r twice <"$journal/$1" && [ "${twice%|*}" = "${twice#*|}" ] && value=${twice%|*}
}

# A helper is known by the notes that it holds open.
alive() { # PID
  # shellcheck disable=SC3013
  if [ -e /proc/self ]; then [ "/proc/$1/fd/7" -ef "$journal/notes" ]; else [ "$1" != 0 ] && kill -0 "$1"; fi
}

# Sets $head. In the middle of a long dd, only the pump's own place in its segment shows how far it has come.
find_head() { # STREAM PUMP
  recall "$1-head" || return
  head=${value%% *} seen=$value base=${value#* }
  [ "${value##* }" -gt 1 ] && alive "$2" && read -r _ length <"/proc/$2/fdinfo/3" || return 0
  recall "$1-head" && [ "$value" = "$seen" ] && [ $((${base% *} + length)) -gt "$head" ] || return 0
  head=$((${base% *} + length))
}

# Sends up to a megabyte from the segment that holds an offset, or says where the stream goes on.
send() { # STREAM OFFSET PUMP
  find_head "$1" "$3" || { [ ! -e "$journal/$1-head" ] || echo more; return; }
  [ "$2" -lt "$head" ] || return
  echo more
  best='' best_from=-1 end=$head
  for segment in "$journal/$1".[0-9]*.*; do
    from=${segment%.*}
    from=${from##*.}
    [ -e "$segment" ] || continue
    if [ "$from" -gt "$2" ]; then
      end=$((from < end ? from : end))
    elif [ "$from" -gt "$best_from" ]; then
      best=$segment best_from=$from
    fi
  done
  if [ -z "$best" ] || [ $(($2 - best_from)) -ge "${best##*.}" ]; then
    echo "skip $1 $end"
    return
  fi
  size=$((end - $2 > 1048576 ? 1048576 : end - $2))
  command exec 4<"$best" || return
  echo "data $1 $size"
  { [ "$2" = "$best_from" ] || dd bs=1 skip=$(($2 - best_from)) count=0; } <&4 && dd bs=$size count=1 <&4 || exit
  if [ -e "$best" ]; then echo ok; else echo void; fi
}

# Each thing is looked at before what it speaks of: a helper that is seen dead has written its last.
report() { # STDOUT-OFFSET STDERR-OFFSET STDOUT-ACKNOWLEDGED STDERR-ACKNOWLEDGED COUNT
  [ -e "$journal/notes" ] || { echo absent && return; }
  echo "$3 $4 $5|$3 $4 $5" 1<>"$journal/acked"
  keeper=0 out_pump=0 err_pump=0
  while read -r word noted; do
    case $word in
      keeper) keeper=$noted ;;
      pumps) out_pump=${noted% *} err_pump=${noted#* } ;;
    esac
  done <"$journal/notes"
  alive "$keeper" && echo keeper
  while read -r line; do printf 'note %s\n' "$line"; done <"$journal/notes"
  read -r uptime _ </proc/uptime && echo "clock $uptime"
  send o "$1" "$out_pump"
  send e "$2" "$err_pump"
}

while read -r order details; do
  # shellcheck disable=SC2086 # split into fields
  case $order in
    report) report $details ;;
    note) [ -e "$journal/notes" ] && echo "$details" >>"$journal/notes" ;;
    remove) [ "$journal" ] && rm -rf "$journal" ;;
  esac
  echo "done"
done
