# shellcheck shell=sh disable=SC2034,SC2154
# Finds and removes what a break left behind. The supervisor decides which of it is stale.

# Lists this state folder's journals, and the tags of its shells.
survey() { # OWNER
  owner=$1
  eval "set -- $journal_dirs"
  for folder; do
    for journal in "$folder/.runwatch-$owner"-*; do
      [ -d "$journal" ] && printf '%s\n' "${journal##*/}"
    done
  done
  if command -v grep >/dev/null; then
    grep -ahos "RUNWATCH_SHELL=$owner-[0-9a-f-]*" /proc/[0-9]*/environ
  else
    for file in /proc/[0-9]*/environ; do
      while read -r line || [ "$line" ]; do
        case $line in *"RUNWATCH_SHELL=$owner-"*) line=${line#*RUNWATCH_SHELL=} && echo "${line%%.*}" ;; esac
        line=
      done <"$file"
    done
  fi
  echo idle
}

discard() { # JOURNAL-NAME...
  for journal_name; do find_journal && remove_journal; done
}

retire() { # TAG...
  for tag; do
    matching environ "RUNWATCH_SHELL=${tag}[.]"
    for pid in $pids; do kill -HUP "$pid"; done
  done
}
