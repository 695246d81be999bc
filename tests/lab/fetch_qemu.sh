#!/usr/bin/env bash
# Unpacks static builds of qemu-aarch64 and qemu-arm into FOLDER/bin: fetch_qemu.sh FOLDER.
#
# Debian 12's own qemu refuses prctl(PR_SET_CHILD_SUBREAPER), so these come from Debian 13, by way of the
# mirror that this machine uses. The system's packages and sources are not touched.
set -euo pipefail
suite=trixie
folder=$(realpath -m "${1:?usage: fetch_qemu.sh FOLDER}")

# shellcheck disable=SC2016 # apt fills this in
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
  awk '$2 ~ /^(bookworm|trixie|forky|sid|(old)*stable|testing|unstable)$/ && $3 == "main" && !found++ { print $1 }')
if [[ -z $mirror ]]; then
  echo "fetch_qemu.sh: apt's sources name no Debian mirror; put qemu 8 or later in $folder/bin yourself" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial empty
touch status
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
# The machine's other settings, such as a proxy, still apply. Its hooks would refresh the system's caches.
cat >apt.conf <<END
Dir::State "$work";
Dir::State::status "$work/status";
Dir::Cache "$work";
Dir::Etc::sourcelist "$work/sources.list";
Dir::Etc::sourceparts "$work/empty";
Dir::Etc::preferences "$work/preferences";
Dir::Etc::preferencesparts "$work/empty";
APT::Default-Release "";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
apt-get -qq --config-file apt.conf update --error-on=any
apt-get -qq --config-file apt.conf download qemu-user
dpkg-deb --fsys-tarfile qemu-user_*.deb | tar -x ./usr/bin/qemu-arm ./usr/bin/qemu-aarch64
mkdir -p "$folder/bin"
mv usr/bin/qemu-arm usr/bin/qemu-aarch64 "$folder/bin/"
