#!/bin/sh
# What a program in the target starts as its MCP server. Each message is a file beside this one, so a break
# of the link loses none: `q.SESSION.N` goes out, and `a.SESSION.N` comes back.
cd "${0%/*}" || exit
PATH=$PATH:/usr/bin:/bin
rm -f "s.$$" "a.$$".*
mkfifo "s.$$" && exec 3<>"s.$$" || exit
# A process id is used again, but hardly within the same hundredth of a second.
read -r began _ 2>/dev/null </proc/uptime || began=$(date +%s)
count=${began%.*}${began#*.}000000

while read -r word <&3 && [ "$word" != end ]; do
  for answer in "a.$$".*; do
    [ -e "$answer" ] && cat "$answer" && rm -f "$answer"
  done
done 2>/dev/null &

while IFS= read -r message || [ "$message" ]; do
  count=$((count + 1))
  { [ -p wake ] && printf '%s\n' "$message" >"new.$$" && mv "new.$$" "q.$$.$count"; } 2>/dev/null || break
  echo 1<>wake
  message=
done
# The answers to what was asked are still owed, unless the bridge has gone.
while [ -p wake ] && set -- "q.$$".* && [ -e "$1" ]; do sleep 0.1 2>/dev/null || sleep 1; done
printf '\nend\n' >&3
wait
rm -f "s.$$"
