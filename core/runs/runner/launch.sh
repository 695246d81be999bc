# shellcheck shell=sh disable=SC2034,SC2154
# Becomes the command, with nothing of the runner showing in its surroundings.

launch() {
  if [ -z "$journal" ]; then
    exec <&8 2>&9
  else
    if [ "$with_input" ]; then exec <&3; else exec </dev/null; fi
    exec >&4 2>&5
  fi
  exec 3<&- 4>&- 5>&- 8<&- 9>&-
  find_program "$1"
  case $applets:$1 in 1:* | :-*) shift && set -- "$found" "$@" ;; esac
  # Inherited through everything, and readable where another user's environment is not.
  # shellcheck disable=SC3045
  [ -z "$locks" ] || ulimit "$locks" "$lock_mark" 2>/dev/null
  # The trap runs only if exec fails, which tells that from a program's own `exit 127`.
  # Bash exports SHLVL whatever it is told, unless that is an array.
  wrapper="printf '%s\n' '${note_prefix}command '\$\$' $now' >&7 || exit
    echo >&6
    trap \"printf '%s\n' '${note_prefix}unstarted exec' >&7\" EXIT
    unset PWD OLDPWD SHLVL _
    ${BASH_VERSION:+shopt -s execfail; declare -a SHLVL}
    { exec \"\$@\"; } 6>&- 7>&-"
  through_env "$@"
}

find_program() { # PROGRAM
  # The folder may have been replaced since this shell started in it.
  cd "$PWD" 2>/dev/null || :
  case $workdir in
    '' | /*) ;;
    *) workdir=./$workdir ;;
  esac
  [ -z "$workdir" ] || cd -P "$workdir" 2>/dev/null || { note unstarted workdir && exit 1; }
  locate "$1" "$search_path" || { note unstarted $? && exit 1; }
}

# The order that asks whether a command could start, for one that another exec will run.
check_launch() { # PROGRAM
  note_prefix=
  (exec 7>&1 && find_program "$1" && check_interpreter && note launchable)
}

# Behind `env` no trap can tell that exec failed, so the usual cause is looked for first.
check_interpreter() {
  { [ "$(dd bs=2 count=1 <"$found")" = '#!' ] && read -r line <"$found"; } 2>/dev/null || return 0
  line=${line#??}
  line=${line#"${line%%[! ]*}"}
  [ -x "${line%%[ 	]*}" ] || { note unstarted exec && exit 1; }
}

# Called by `through_env`, with `env NAME=VALUE...` in front where sh can't carry a variable.
become() {
  set -- ${setsid:+"$setsid"} "$sh" -c "$wrapper" sh "$@"
  unset LC_ALL RUNWATCH_SHELL
  prepare
  exec "$@"
}
