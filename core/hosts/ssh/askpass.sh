#!/bin/sh
# Is asked in place of a person, by `ssh` and by any that it starts for a jump, which BatchMode does not reach.
# With no answer, `ssh` would send an empty password, three times. So this ends it, and passes on the question.
case $1 in
  'Enter passphrase'*) exit 1 ;; # it goes on to the next key
esac
printf '\nrunwatch-asked %s\n' "$(printf %s "$1" | tr '\n' ' ')" >&2
kill -KILL "$PPID"
