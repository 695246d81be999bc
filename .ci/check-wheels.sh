#!/usr/bin/env bash
# Fails if installing runwatch would compile anything, on a platform that it is meant for.
#
#   check-wheels.sh UV PYTHON-VERSION...
#
# pip takes the newest release that fits, whether or not that has a wheel. So what it would choose must
# also be what a resolution of wheels alone gives. uv does both, as pip can't apply another platform's markers.
set -euo pipefail
cd "$(dirname "$0")/.."
uv=$1 python=.venv/bin/python
shift

platforms=({x86_64,aarch64}-{manylinux_2_28,unknown-linux-musl,apple-darwin})
# uv does not read pip's settings.
if index=${PIP_INDEX_URL:-$("$python" -m pip config get global.index-url 2>/dev/null)}; then
  export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
fi

requirements=$("$python" - <<'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    document = tomllib.load(file)
project = document["project"]
for part in (project["dependencies"], project["optional-dependencies"]["kubernetes"]):
    print(*part, sep="\n")
print(*document["build-system"]["requires"], sep="\n")
END
)

resolve() {
  "$uv" pip compile - --quiet --no-header --no-annotate --system-certs --python "$python" "$@" <<<"$requirements"
}

status=0
for platform in "${platforms[@]}"; do
  for version in "$@"; do
    for pins in constraints.txt /dev/null; do
      options=(--python-platform "$platform" --python-version "$version" --constraints "$pins")
      chosen=$(resolve "${options[@]}")
      if ! wheels=$(resolve "${options[@]}" --only-binary :all:) || [[ $chosen != "$wheels" ]]; then
        echo "Python $version on $platform, with the pins in $pins, needs a compiler" >&2
        [[ -z $wheels ]] || grep -vxFf <(echo "$wheels") <<<"$chosen" >&2 || true
        status=1
      fi
    done
  done
done
exit $status
