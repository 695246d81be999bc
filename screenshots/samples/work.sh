#!/bin/sh
# Prints like a queue's worker.
job=4100
while :; do
  job=$((job + 1))
  printf '%s #%d \033[32mdone\033[0m in %d ms\n' "$1" "$job" $((job * 37 % 190 + 20))
  sleep 1
done
