#!/usr/bin/env bash
# Runs a command on the current Debian that `make current` fetched: current.sh COMMAND [ARGUMENT...].
#
# The labs that it starts have that release's Docker, Podman and OpenSSH. Of this machine's files it sees the
# checkout and /tmp; whatever it writes elsewhere is gone when it ends.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
system=$(realpath -m "$checkout/.venv/current")

fail() {
  echo "current.sh: $1" >&2
  exit 1
}

(($#)) || fail "name a command to run"
((EUID == 0)) || fail "this takes root"
[[ -d $system ]] || fail "run \`make current\` first"

enter() {
  local system=$1 checkout=$2 layers=$1/run root=$1/run/root place
  shift 2
  mount -t tmpfs -o mode=755 current "$layers"
  mkdir "$layers"/{upper,work,root}
  mount -t overlay -o "lowerdir=$system,upperdir=$layers/upper,workdir=$layers/work" current "$root"
  for place in /dev /proc /sys; do mount --rbind $place "$root$place"; done
  for place in /tmp "$checkout"; do mount --bind --mkdir "$place" "$root$place"; done
  # Not chroot, after which the kernel allows no user namespace.
  cd "$root"
  mkdir old
  pivot_root . old
  exec env --chdir "$checkout" --unset TMPDIR HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin \
    sh -c 'umount --lazy /old && exec "$@"' sh "$@"
}

exec unshare --mount bash -euc "$(declare -f enter)"'; PATH=/usr/sbin:/usr/bin:/sbin:/bin; enter "$@"' current.sh "$system" "$checkout" "$@"
