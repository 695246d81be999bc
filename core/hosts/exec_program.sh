#!/bin/sh
# Follows reset_options.sh in a script that ends by starting the user's program.
# shellcheck disable=SC3045 # only bash gets that far

# As `exec`. But bash rewrites some variables as its options change, and two of them can't be assigned, so
# `env` puts back what the shell was given. Under `allexport`, bash has also exported POSIXLY_CORRECT.
exec_program() {
  # `env` would take such a name for a variable.
  case $1 in *=*) exec "$@" ;; esac
  RUNWATCH_WORDS=$#
  if command -v shopt >/dev/null && [ -x /usr/bin/env ] && [ -r /proc/$$/environ ]; then
    while IFS='' read -r -d '' RUNWATCH_ENTRY; do
      case ${RUNWATCH_ENTRY%%=*} in
        SHELLOPTS | BASHOPTS | BASH_COMPAT | POSIXLY_CORRECT) set -- "$RUNWATCH_ENTRY" "$@" ;;
      esac
    done </proc/$$/environ
  fi
  [ $# = "$RUNWATCH_WORDS" ] || set -- /usr/bin/env -u POSIXLY_CORRECT "$@"
  exec "$@"
}
