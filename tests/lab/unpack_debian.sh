#!/usr/bin/env bash
# Unpacks packages of another Debian release, and all that they depend on: unpack_debian.sh SUITE FOLDER PACKAGE...
#
# They come by way of the mirror that this machine uses. None of their scripts is run, and the system's packages
# and sources are not touched.
set -euo pipefail
usage="usage: unpack_debian.sh SUITE FOLDER PACKAGE..."
suite=${1:?$usage}
folder=$(realpath -m "${2:?$usage}")
shift 2

# shellcheck disable=SC2016 # apt fills this in
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
  awk '$2 ~ /^(bookworm|trixie|forky|sid|(old)*stable|testing|unstable)$/ && $3 == "main" && !found++ { print $1 }')
if [[ -z $mirror ]]; then
  echo "unpack_debian.sh: apt's sources name no Debian mirror to fetch $suite's packages from" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial archives/partial empty
touch status
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
# The machine's other settings, such as a proxy, still apply. Its hooks would refresh the system's caches.
cat >apt.conf <<END
Dir::State "$work";
Dir::State::status "$work/status";
Dir::Cache "$work";
Dir::Cache::archives "$work/archives";
Dir::Etc::sourcelist "$work/sources.list";
Dir::Etc::sourceparts "$work/empty";
Dir::Etc::preferences "$work/preferences";
Dir::Etc::preferencesparts "$work/empty";
APT::Default-Release "";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
apt-get -qq --config-file apt.conf update --error-on=any
apt-get -qq --config-file apt.conf install --download-only --no-install-recommends "$@"
mkdir -p "$folder"
for package in archives/*.deb; do
  dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$folder"
done
