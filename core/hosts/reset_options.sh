#!/bin/sh
# Comes before every script. Bash takes options and functions from the environment, even as `sh`, and
# the other shells take neither. An image may set BASH_VERSION, so bash is known by a builtin.
# shellcheck disable=SC3028,SC3040,SC3041,SC3044,SC3060 # only bash gets that far

# These three act on each line as it is read, so they go first. `verbose` still shows this line on stderr.
{ ! command -v shopt || set +tvx; } >/dev/null 2>&1
if command -v shopt >/dev/null; then
  set +abefkmuCEHPT +o history +o pipefail
  # shellcheck disable=SC2086 # split into names
  shopt -u xpg_echo ${BASHOPTS//:/ } 2>/dev/null
fi
