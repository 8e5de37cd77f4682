.PHONY: build package demo tour screenshots test test-citus test-guest test-kernels test-install chaos bench soak verdicts month lint

TARGET := $(or $(CARGO_TARGET_DIR),target)
# The lab needs root. Tests are built as the user, and only run through sudo.
AS_ROOT := --config 'target."cfg(all())".runner = "$(CURDIR)/scripts/as-root"'

build:
	@scripts/install build
	cargo build --release --locked

package: build
	@scripts/install package
	scripts/package $(TARGET)/release $(TARGET)/package

demo:
	@scripts/install lab
	cargo build --release --locked
	@scripts/as-root $(TARGET)/release/lab demo

tour:
	@scripts/install tour
	cargo build --release --locked
	@$(TARGET)/release/lab tour

screenshots:
	@scripts/install test
	cargo build --release --locked
	$(TARGET)/release/lab tour --script scripts/screenshots.js

test:
	@scripts/install test
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked $(AS_ROOT) -- --test-threads 2

# It runs alone. Beside another cluster's test its servers get too little of two cores, and report that their writes wait.
CITUS_CHAOS := citus::when_servers_workers_and_the_coordinator_fail

test-citus:
	@test -n "$(RECONCILE_TEST_CITUS)" || { echo "set RECONCILE_TEST_CITUS to a folder of PostgreSQL's programs with Citus"; exit 1; }
	@scripts/install test
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked $(AS_ROOT) -- --test-threads 2 citus --skip $(CITUS_CHAOS)
	cargo test --workspace --locked $(AS_ROOT) --test system -- $(CITUS_CHAOS)

test-guest:
	@scripts/install test
	lab/kernels/fetch $(TARGET)/kernels
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked $(AS_ROOT) --test accounting -- --ignored real_guest::

test-kernels:
	@scripts/install test
	lab/kernels/run

test-install:
	@scripts/install guest
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked $(AS_ROOT) --test system -- --ignored packages::
	lab/install/run

chaos:
	@scripts/install test
	cargo build --release --locked
	@scripts/as-root $(TARGET)/release/lab chaos
	@scripts/as-root $(TARGET)/release/lab chaos-servers

bench:
	@scripts/install bench
	scripts/released
	cargo build --release --locked
	@scripts/as-root $(TARGET)/release/lab bench

soak:
	@scripts/install lab
	cargo build --release --locked
	@scripts/as-root $(TARGET)/release/lab soak

verdicts: build
	$(TARGET)/release/lab verdicts

month: build
	$(TARGET)/release/lab month

lint:
	@scripts/install lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	mkdir -p web/generated
	cargo build --workspace --bins --tests --locked
	$(TARGET)/debug/reconcile openapi > web/generated/openapi.json
	cd web && npm run --silent types && npm run --silent lint
	shellcheck .ci/run scripts/* lab/kernels/* lab/install/* packaging/post* packaging/prerm
	target/venv/bin/ruff check lab/peers
	target/venv/bin/ruff format --check lab/peers
	target/venv/bin/mypy --strict --ignore-missing-imports --cache-dir target/mypy lab/peers
