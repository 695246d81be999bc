#!/bin/sh
# Says which shell is the best in the target and what its process id will be, and becomes that shell.
if command -v bash >/dev/null; then set -- bash; else set -- sh; fi
printf 'shell=%s,%s;' "$1" $$
# An image has few terminal descriptions, if any: with one that it lacks, line editing is lost.
case $TERM in xterm | dumb) ;; *)
  (
    for folder in /etc /lib /usr/lib /usr/share; do
      for file in "$folder"/terminfo/*/"$TERM"; do [ -e "$file" ] && exit; done
    done
    exit 1
  ) || TERM=xterm
  ;;
esac
exec_program "$1"
