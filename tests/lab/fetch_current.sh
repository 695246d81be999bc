#!/usr/bin/env bash
# Makes the root folder that current.sh runs commands in, from Debian's next release: fetch_current.sh FOLDER.
set -euo pipefail
root=$(realpath -m "${1:?usage: fetch_current.sh FOLDER}")
lab=$(dirname "$(realpath "$0")")
draft=$root.partial

rm -rf "$draft"
mapfile -t packages < <(sed 's/#.*//' "$lab/current_packages.txt" | xargs -n 1)
"$lab/unpack_debian.sh" forky "$draft" "${packages[@]}"

# What the tests need of the work that the packages' scripts would have done.
PATH=/usr/sbin:/usr/bin chroot "$draft" sh -eu <<'END'
ldconfig
for file in passwd group; do cp /usr/share/base-passwd/$file.master /etc/$file; done
touch /etc/subuid /etc/subgid /etc/resolv.conf
pwconv
useradd --system --home-dir /run/sshd --shell /usr/sbin/nologin sshd
echo '127.0.0.1 localhost' >/etc/hosts
ln -s mawk /usr/bin/awk
for name in iptables ip6tables; do
  for part in '' -save -restore; do ln -s $name-legacy$part /usr/sbin/$name$part; done
done
rmdir /var/run
ln -s /run /var/run
ln -s uml/modules /usr/lib/modules
depmod "$(ls /usr/lib/modules/)"
END
rm -rf "$root"
mv "$draft" "$root"
