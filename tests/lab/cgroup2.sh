#!/usr/bin/env bash
# As current.sh, on a kernel that has cgroup v2 alone: cgroup2.sh COMMAND [ARGUMENT...].
#
# The kernel is User-Mode Linux, which needs no virtualization and has no network. It has one processor, and starts
# programs slowly. The command gets no stdin, and an empty /tmp.
set -euo pipefail
self=$(realpath "$0")
shared=/var/cgroup2 # which both kernels see, in the root that current.sh throws away

boot() {
  mkdir $shared $shared/memory
  mount -t tmpfs -o size=4g cgroup2 $shared/memory
  {
    export -p
    printf 'cd %q && exec' "$PWD"
    printf ' %q' "$@"
  } >$shared/command
  printf '#!/bin/sh\nexec %q --init\n' "$self" >$shared/init
  chmod +x $shared/init
  # It ends by signalling its process group, and changes the mode of whatever it prints to. Hence the session and the pipe.
  TMPDIR=$shared/memory setpriv --pdeathsig KILL unshare --pid --fork --kill-child setsid --fork --wait \
    linux.uml mem=3G seccomp=auto rootfstype=hostfs rw init=$shared/init uml_dir=$shared \
    rt_group_sched=0 loglevel=1 con=null con0=null,fd:1 </dev/null 2>&1 | cat || :
  if [[ ! -s $shared/status ]]; then
    echo "cgroup2.sh: the kernel stopped before the command had ended" >&2
    exit 1
  fi
  exit "$(<$shared/status)"
}

init() {
  local checkout=${self%/tests/lab/*} place status=0
  export PATH=/usr/sbin:/usr/bin
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount --mkdir -t devpts -o ptmxmode=666 devpts /dev/pts
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
  # The host's files can't be sockets or an overlay's upper layer. The checkout may be below one of these.
  mount --mkdir --bind "$checkout" $shared/checkout
  for place in /dev/shm /run /tmp /var/tmp /var/lib; do mount --mkdir -t tmpfs tmpfs $place; done
  mount --mkdir --move $shared/checkout "$checkout"
  modprobe --all overlay veth bridge tun
  echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
  ip link set lo up
  stty -opost
  RUNWATCH_TEST_CGROUP2=1 bash $shared/command </dev/null 2>&1 | cat || status=$?
  echo $status >$shared/status
  stty opost # which waits until all is printed
  sync
  exec busybox poweroff -f
}

case ${1:?name a command to run} in
  --boot) boot "${@:2}" ;;
  --init) init ;;
  *) exec "${self%/*}/current.sh" "$self" --boot "$@" ;;
esac
