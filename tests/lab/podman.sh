#!/bin/sh
# Serves Podman as USER at its usual socket: podman.sh FOLDER USER. It mounts over system folders, so it runs
# only in the namespaces of the lab that FOLDER belongs to.
set -eu
folder=${1:-} user=${2:-}
cgroups=/sys/fs/cgroup

fail() {
  echo "podman.sh: $1" >&2
  exit 1
}

# The lab's first process is its parent, and the lab's outer keeper has noted the namespaces that it left.
require_lab() {
  refusal="this runs only inside a lab; use PodmanLab"
  { [ "$PPID" = 1 ] && [ -n "$user" ] && [ -s "$folder/outside" ]; } || fail "$refusal"
  [ "$(tr '\0' '\n' </proc/1/cmdline | tail -n 2 | tr '\n' ' ')" = "inner $folder " ] || fail "$refusal"
  for kind in mnt pid; do
    ours=$(readlink "/proc/$$/ns/$kind")
    [ "$ours" = "$(readlink "/proc/1/ns/$kind")" ] || fail "$refusal"
    grep -q "^$kind:" "$folder/outside" || fail "$refusal"
    ! grep -qxF "$ours" "$folder/outside" || fail "$refusal"
  done
  ! grep -q ' shared:' /proc/self/mountinfo || [ -e /run/prepared ] || fail "the lab's mounts are not private"
}

# Podman keeps settings, locks, caches and networks in fixed places.
make_files_private() {
  mkdir -p /run/own/usr/bin/upper
  mknod /run/own/usr/bin/upper/docker c 0 0 # a whiteout: this is a machine with no Docker
  for place in /etc /var /usr/bin; do
    mkdir -p "/run/own$place/upper" "/run/own$place/work"
    mount -t overlay -o "lowerdir=$place,upperdir=/run/own$place/upper,workdir=/run/own$place/work" lab $place
  done
  mount -t tmpfs lab /dev/shm
  for place in /usr/local/bin /etc/containers /etc/cni; do
    mkdir -p $place
    mount -t tmpfs -o mode=755 lab $place
  done
  cp "$folder"/settings/* /etc/containers/
  mkdir -p "$folder/data" "$folder/socket" /var/lib/containers
  mount --bind "$folder/data" /var/lib/containers
}

add_user() {
  useradd --no-log-init --home-dir "$folder/home" --password '*' --shell /bin/sh "$user"
  chmod 711 "$folder"
  install -d -o "$user" -m 700 "/run/user/$(id -u "$user")" "$folder/home" "$folder/socket"
  # Its networks need this device, which not every machine lets a user open.
  mount -t tmpfs -o mode=755 lab /dev/net
  mknod -m 666 /dev/net/tun c 10 200
}

# Podman's cgroups have absolute paths. So each hierarchy is replaced by a new cgroup below the current one,
# and no other stays in reach. The keeper removes them, by the lab's name.
make_cgroups_private() {
  mkdir /run/cgroups
  if [ -e $cgroups/cgroup.procs ]; then
    bind_new_cgroup $cgroups /run/cgroups
  else
    mount -t tmpfs -o mode=755 lab /run/cgroups
    for top in "$cgroups"/*; do
      if [ -L "$top" ]; then
        cp -P "$top" /run/cgroups/
      elif [ -e "$top/tasks" ]; then # version 1 alone, as crun refuses a mix
        mkdir "/run/cgroups/${top##*/}"
        bind_new_cgroup "$top" "/run/cgroups/${top##*/}"
      fi
    done
  fi
  umount --recursive $cgroups
  mount --move /run/cgroups $cgroups
}

bind_new_cgroup() {
  members=$(grep -rlx --include cgroup.procs $$ "$1" 2>/dev/null) || :
  [ -f "$members" ] || fail "the current cgroup is not in $1"
  current=${members%/*}
  own=$current/${folder##*/}
  mkdir "$own"
  if [ -e "$own/tasks" ] && [ -e "$own/cpuset.cpus" ]; then
    cat "$current/cpuset.cpus" >"$own/cpuset.cpus"
    cat "$current/cpuset.mems" >"$own/cpuset.mems"
  fi
  mount --bind "$own" "$2"
}

join_cgroups() {
  for top in "$@"; do
    if [ -e "$top/cgroup.procs" ] && [ ! -L "$top" ]; then echo $$ >"$top/cgroup.procs"; fi
  done
}

# Under version 2 a group that hands its controllers down can hold no process, so Podman gets one below the
# lab's. A user who owns the lab's group can set limits, as when systemd delegates to them.
delegate_cgroup() {
  mkdir $cgroups/service
  join_cgroups $cgroups/service
  sed 's/[a-z_]\+/+&/g' $cgroups/cgroup.controllers >$cgroups/cgroup.subtree_control
  chown -R "$user" $cgroups
}

require_lab
if [ ! -e /run/prepared ]; then
  make_cgroups_private
  make_files_private
  sockets=/run/podman
  if [ "$user" != root ]; then
    add_user
    sockets=/run/user/$(id -u "$user")/podman
  fi
  mkdir "$sockets"
  mount --bind "$folder/socket" "$sockets"
  touch /run/own/network
  unshare --net=/run/own/network ip link set lo up
  join_cgroups $cgroups "$cgroups"/*
  touch /run/own/cgroup
  unshare --cgroup=/run/own/cgroup true
  if [ -e $cgroups/cgroup.procs ]; then delegate_cgroup; fi
  mkdir /run/prepared
fi
if [ -e $cgroups/cgroup.procs ]; then join_cgroups $cgroups/service; else join_cgroups "$cgroups"/*; fi

set -- podman system service --time 0
if [ "$user" != root ]; then
  set -- env "HOME=$folder/home" "XDG_RUNTIME_DIR=/run/user/$(id -u "$user")" "$@"
  set -- setpriv --reuid "$user" --regid "$user" --init-groups "$@"
fi
exec nsenter --net=/run/own/network --cgroup=/run/own/cgroup "$@"
