#!/bin/sh
# Runs on the server, and says where its own `docker` command would look for the engine, and what is there.
url=${1:-${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null </dev/null)}}
system=unix:///var/run/docker.sock
url=${url:-$system}
if [ -z "$1" ] && [ "$url" = $system ] && [ ! -w "${system#unix://}" ]; then
  rootless=${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/docker.sock
  [ ! -S "$rootless" ] || url=unix://$rootless
fi
socket=${url#unix://}
if [ "$socket" = "$url" ] || [ -w "$socket" ]; then
  state=present
elif [ -e "$socket" ]; then
  state=denied
else
  state=missing
fi
printf '\nrunwatch-engine %s %s\n' $state "$url"
