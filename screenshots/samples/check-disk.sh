#!/bin/sh
# Prints like a health check, which fails where /tmp/full exists.
if [ -e /tmp/full ]; then
  echo '/var/lib/data is over 90% full' >&2
  exit 2
fi
echo 'every volume has room'
