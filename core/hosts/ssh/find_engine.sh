#!/bin/sh
# Runs on the server, and says where its own `docker` command would look for the engine, or else where its
# Podman is; what is there; and which command could carry a connection to it.

# It needs the account's environment as it is, and bash may have taken these options from that.
set +eu

has() { command -v "$1" >/dev/null; }

default_socket() {
  runtime=${XDG_RUNTIME_DIR:-/run/user/$(id -u)} rootful=/run/podman/podman.sock
  podman=$runtime/podman/podman.sock
  [ "$(id -u)" != 0 ] || podman=$rootful
  for socket in "$system" "$runtime/docker.sock" "$podman" "$rootful"; do
    [ -S "$socket" ] && [ -w "$socket" ] && return
  done
  socket=$system
  [ -e "$system" ] || has docker || ! has podman || socket=$podman
}

system=/var/run/docker.sock
url=${1:-${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null </dev/null)}}
if [ -z "$1" ] && [ "${url:-unix://$system}" = "unix://$system" ]; then
  default_socket
  url=unix://$socket
fi
socket=${url#unix://}
if [ "$socket" = "$url" ] || [ -w "$socket" ]; then
  state=present
elif [ -e "$socket" ] || { [ -d "${socket%/*}" ] && [ ! -x "${socket%/*}" ]; }; then
  state=denied
elif [ -z "$1" ] && [ "$socket" = "$system" ] && ! has docker; then
  state=none
else
  state=missing
fi
program=docker
if [ "$socket" != "$url" ] && has podman; then
  [ "${socket##*/}" != podman.sock ] && has docker || program=podman
fi
printf '\nrunwatch-engine %s %s %s\n' "$state" "$program" "$url"
