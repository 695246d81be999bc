PYTHON ?= python3
WORKERS ?= 4
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALL := $(BIN)/python $(PIP_INSTALL)
NEWEST_VERSION := 3.15
NEWEST := .venv/python-$(NEWEST_VERSION)
# Another version would give other bytes, so a change here goes with `make runner`.
ZIG_VERSION := 0.15.2
ZIG := .venv/zig-$(ZIG_VERSION)/ziglang
UV_VERSION := 0.14.0
UV := .venv/uv-$(UV_VERSION)

.PHONY: run test test-newest test-current test-cgroup2 check format runner check-runner bench screenshots soak
.PHONY: check-platforms kubernetes bash44 qemu newest current

run: .venv/installed
	@$(BIN)/runwatch demo

# One folder's, with those on engines: make test ARGS=tests/cli. Every test on every host: make test ARGS=--all
test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses $(WORKERS) $(ARGS)

# The same on the newest Python; then also on a current Docker, Podman and OpenSSH; then also on cgroup v2.
test-newest: newest
	$(NEWEST)/bin/python -m pytest --numprocesses $(WORKERS) $(ARGS)

test-current: newest current
	tests/lab/current.sh $(NEWEST)/bin/python -m pytest --numprocesses $(WORKERS) $(ARGS)

test-cgroup2: newest current
	tests/lab/cgroup2.sh $(NEWEST)/bin/python -m pytest $(ARGS)

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

# What can be known of other platforms from this one: that they need no compiler, and lack no call.
check-platforms: .venv/installed-dev $(UV)/bin/uv
	.ci/check-wheels.sh $(UV)/bin/uv 3.11 $(NEWEST_VERSION)
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin

$(UV)/bin/uv: | $(BIN)/pip
	$(INSTALL) --upgrade --target $(UV) uv==$(UV_VERSION)

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Rebuilds the committed programs, after a change in runner/.
runner: $(ZIG)/zig
	runner/build.sh $(ZIG) core/runner/bin

check-runner: $(ZIG)/zig
	runner/check.sh $(ZIG) core/runner/bin

# The runner's toolchain is 440 MB, so nothing else installs it.
$(ZIG)/zig: | $(BIN)/pip
	$(INSTALL) --upgrade --target $(dir $(ZIG)) ziglang==$(ZIG_VERSION)

bench: .venv/installed-dev
	$(BIN)/python -m bench $(ARGS)

screenshots: .venv/installed-dev
	$(BIN)/python screenshots/make.py $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python -m tests.faults.soak $(ARGS)

# The programs of the cluster that the tests start.
kubernetes: .venv/kubernetes/bin/kubelet

.venv/kubernetes/bin/kubelet: | $(BIN)/pip
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/kubernetes" --channel conda-forge \
		$(foreach part,server node client,kubernetes-$(part)=1.34.3) etcd=3.4.16

# The oldest bash that the tests use as an image's sh.
bash44: .venv/bash44/bin/bash

.venv/bash44/bin/bash: | $(BIN)/pip
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/bash44" --channel conda-forge bash=4.4.18

# Emulators for the tests of other processors' builds. Debian 12's refuse prctl(PR_SET_CHILD_SUBREAPER).
qemu: .venv/qemu/bin/qemu-aarch64

.venv/qemu/bin/qemu-aarch64: | $(BIN)/pip
	tests/lab/unpack_debian.sh trixie .venv/qemu/all qemu-user
	mkdir -p $(@D) && mv $(addprefix .venv/qemu/all/usr/bin/qemu-,arm aarch64) $(@D) && rm -r .venv/qemu/all

# A whole system with the engines of Debian's next release, for tests/lab/current.sh.
current: .venv/current/fetched

.venv/current/fetched: tests/lab/current_packages.txt tests/lab/fetch_current.sh | $(BIN)/pip
	tests/lab/fetch_current.sh .venv/current
	@touch $@

newest: $(NEWEST)/installed

$(NEWEST)/installed: pyproject.toml constraints.txt | $(NEWEST)/bin/pip
	$(NEWEST)/bin/python $(PIP_INSTALL) --no-compile --editable '.[dev]'
	@touch $@

$(NEWEST)/bin/pip: | $(BIN)/pip
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(NEWEST)" --channel conda-forge python=$(NEWEST_VERSION) pip

# An editable install finds the source through these links, which a zip may have turned into plain files.
LINKS := $(foreach folder,cli core gateway themes tui,src/runwatch/$(folder)/__init__.py)

$(LINKS):
	ln -sf ../../$(notdir $(@D)) $(@D)

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip $(LINKS)
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip $(LINKS)
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'runwatch needs Python 3.11 or later; name one, as in: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv
