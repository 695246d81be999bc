# shellcheck shell=sh disable=SC2034,SC2154
# The command's stdin. It arrives in counted pieces and has an explicit end, so a break never reads as one.

# Keeps the command's end of the pipe open until that end is announced.
hold_input() {
  aside
  pipe_of self 3 in && exec 3>"$pipe"
  read -r _ <&4
}

end_input() { # NOTES
  helper_alive "$holder" "$1" && pipe_of "$holder" 4 in.end && echo 1<>"$pipe"
}

# Turns this shell into the run's feeder. It never takes orders again: what is left unread is users' data.
# The journal's `fed` holds how much the command has been given, and who is giving it more.
feed() {
  find_journal || { echo closed && exit; }
  trap 'retired=1' HUP
  retired=
  while recall fed && [ "${value#* }" != 0 ]; do
    [ -z "$retired" ] || exit
    helper_alive "${value#* }" "$journal/notes" || { recall fed && [ "${value#* }" = 0 ]; } || break
    nap 0.05
  done
  [ "${value#* }" = 0 ] || { echo uncounted && exit; }
  fed=${value% *}
  find_helpers
  helper_alive "$holder" "$journal/notes" || { echo closed && exit; }
  pipe_of "$holder" 3 in
  # shellcheck disable=SC2094
  exec 7>>"$journal/notes" 3<>"$pipe" 4>"$pipe" 3<&-
  echo "fed $fed"
  while [ -z "$retired" ] && read -r size; do
    [ "$size" != end ] || { exec 4>&- && end_input "$journal/notes" && echo closed; exit; }
    keep fed "$fed $$"
    # Only `head` dies with the link, so that what it passed on is delivered and counted.
    took=$(
      trap '' HUP
      { trap - HUP && exec head -c "$size"; } | { tee /dev/fd/3 3>&1 >&4 || : >"$journal/in.closed"; } | wc -c
    ) || exit
    fed=$((fed + took))
    keep fed "$fed 0"
    [ ! -e "$journal/in.closed" ] || { echo closed && exit; }
    [ $((took)) = "$size" ] || exit
    echo "fed $fed"
  done
  exit
}

# With no journal there is no second try, so the run is stopped before it can see the end of a part.
relay_input() {
  trap '' HUP TERM PIPE
  while read -r size; do
    [ "$size" != end ] || return
    head -c "$size" || { note closed && exec cat >/dev/null; }
    note fed
  done
  keeper='' leader=
  stop input
}
