# DuckDB's prebuilt library is linked where it can be had. Otherwise DuckDB is compiled.
DUCKDB_FOLDER ?= $(CURDIR)/target/duckdb
ifeq ($(shell scripts/duckdb-library "$(DUCKDB_FOLDER)" && echo found),found)
export DUCKDB_LIB_DIR := $(DUCKDB_FOLDER)
export LD_LIBRARY_PATH := $(DUCKDB_FOLDER)$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))
FLAGS := --locked --no-default-features
else
$(info DuckDB's prebuilt library cannot be had here, so DuckDB is compiled. The first build takes about 20 minutes.)
FLAGS := --locked
endif

JSON_SERVER := target/json-server
PYTHON_TOOLS := target/python-tools
PACKAGE_TARGET ?= $(CURDIR)/target/packages

.PHONY: build demo test-tools test torture lint bench-tools bench scale wheel check-packages

build:
	cargo build --release $(FLAGS)

demo: build
	@cat samples/limits.sql
	@target/release/syncql samples/limits.sql

test-tools:
	scripts/install-packages postgresql mariadb-server python3-aiosmtpd tmux less time $(if $(shell command -v npm),,npm)
	test -e $(JSON_SERVER)/node_modules || npm install --silent --ignore-scripts --prefix $(JSON_SERVER) json-server@0.17.4

test: test-tools
	cargo test $(FLAGS)

# Optimized, but with the checks of a debug build.
torture: test-tools
	TORTURE=1 cargo test $(FLAGS) --config profile.dev.package.syncql.opt-level=2 --no-fail-fast -- --nocapture --test-threads 4 promises any_history any_bytes

$(PYTHON_TOOLS):
	scripts/install-packages python3-venv
	python3 -m venv $@

lint: $(PYTHON_TOOLS)
	cargo fmt --check
	cargo clippy $(FLAGS) --all-targets -- -D warnings
	$(PYTHON_TOOLS)/bin/pip install --quiet --disable-pip-version-check ruff mypy
	$(PYTHON_TOOLS)/bin/ruff check --no-cache bench tests
	$(PYTHON_TOOLS)/bin/mypy --cache-dir target/mypy --ignore-missing-imports --disallow-untyped-defs bench

bench-tools: build
	scripts/install-packages postgresql mariadb-server percona-toolkit sqlite3 sqlite3-tools time python3-venv

# For example: make bench RACE="--pair pg-pg --rivals sql"
bench: bench-tools
	bench/race --syncql target/release/syncql $(RACE)
	bench/race clauses --syncql target/release/syncql
	bench/race state --syncql target/release/syncql
	bench/race repeat --syncql target/release/syncql
	bench/race interfaces --syncql target/release/syncql
	bench/race unattended --syncql target/release/syncql

# For example: make scale RACE="--shape orders --pair pg-pg"
scale: bench-tools
	bench/race scale --syncql target/release/syncql $(RACE)

# Packages compile DuckDB, so that they need nothing beside them.
wheel: $(PYTHON_TOOLS)
	$(PYTHON_TOOLS)/bin/pip install --quiet --disable-pip-version-check 'maturin>=1.8,<2'
	env -u DUCKDB_LIB_DIR $(PYTHON_TOOLS)/bin/maturin build --release --target-dir "$(PACKAGE_TARGET)" --out target/wheels

check-packages: wheel
	env -u DUCKDB_LIB_DIR -u LD_LIBRARY_PATH CARGO_TARGET_DIR="$(PACKAGE_TARGET)" scripts/check-packages
