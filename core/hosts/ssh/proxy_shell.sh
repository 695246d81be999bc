#!/bin/sh
# Stands in for the user's shell. A master that persists gives its proxy no stderr, where the proxy says why it
# failed, or which page to open; this gives it one again.
exec 2>>"$RUNWATCH_PROXY_STDERR"
SHELL=$RUNWATCH_SHELL
unset RUNWATCH_PROXY_STDERR RUNWATCH_SHELL
exec "$SHELL" "$@"
