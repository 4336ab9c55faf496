PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export ORT_DISABLE_TELEMETRY := 1
export NO_MKDOCS_2_WARNING := 1
export DVC_NO_ANALYTICS := 1

unexport PYTHONDONTWRITEBYTECODE

.PHONY: core dev run lint compile older-cpu check test docs test-cluster test-portable same-weights bench

run:
	@$(PYTHON) tasks.py run

lint: dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Compiles once, beside the linters. Each of pytest's workers would otherwise do it for itself.
compile: dev
	.venv/bin/python tests/known_answers.py 2

# This test compiles everything anew, for another CPU, so it takes the other core meanwhile.
OLDER_CPU := tests/test_known_answers.py::test_so_it_does_on_more_threads_and_with_an_older_cpus_code
older-cpu: dev
	.venv/bin/pytest $(OLDER_CPU)

check: lint
	.venv/bin/pytest -n 2 --dist worksteal -m 'not slow'

# Three workers keep two cores busy, since many tests wait for a process or a timeout.
test:
	$(MAKE) -j 2 lint older-cpu compile
	.venv/bin/pytest -n 3 --dist worksteal --durations 15 --deselect $(OLDER_CPU)

docs: dev
	.venv/bin/mkdocs build
	@echo 'To read it: .venv/bin/mkdocs serve'

# Whether the working tree, or the commit OTHER, trains the weights that the commit BASE does.
BASE ?= HEAD
same-weights: dev
	.venv/bin/python benchmarks/same_weights.py $(BASE) $(OTHER)

# Windows under Wine, ARM64 under qemu, the oldest and newest libraries and macOS's wheels, or ONLY one.
test-portable: dev
	scripts/test_portable.sh $(ONLY)

# Installs Debian's Slurm, munge and PostgreSQL if they are missing. Needs root, or sudo.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
CLUSTER := slurmctld slurmd slurm-client munge postgresql iproute2 procps
test-cluster: dev
	dpkg -s $(CLUSTER) >/dev/null 2>&1 || ($(SUDO) apt-get update -qq && \
		$(SUDO) apt-get install -y -qq --no-install-recommends $(CLUSTER))
	$(SUDO) unshare --net --uts --pid --fork --mount-proc --kill-child \
		env PATH="$(PATH):/usr/sbin" sh -c '.venv/bin/pytest tests/cluster/test_*.py; exit $$?'

# One of them alone: make bench ONLY=presets
bench:
	$(PYTHON) tasks.py install atari box2d mujoco optuna pettingzoo
	.venv/bin/python benchmarks/run.py $(ONLY)

core:
	@$(PYTHON) tasks.py install

dev:
	@$(PYTHON) tasks.py install tests
