CARGO ?= cargo
# How many seeds the simulator runs, and the first of them.
SEEDS ?= 20000
SEED ?= 0
# The commit whose stored data `make test-upgrade` opens.
LAST_RELEASE = fd51f6e
WINDOWS = x86_64-pc-windows-gnu
ARM = aarch64-unknown-linux-gnu
# Cargo would look in these for a share of make's jobs, and find none.
unexport MAKEFLAGS MFLAGS

.PHONY: demo library build image image-arm dist test test-programs test-cluster test-windows test-arm check-windows check-macos wasi-programs test-cbmc test-cores test-upgrade lint style crds sim bench-sat bench-scaling bench-pool bench-overlay bench-isolation bench-jobs bench-batch bench-proof bench-etcd bench-incremental

demo: build
	target/release/covey solve examples/queens.cnf; test $$? -eq 10
	@echo "Solved. The program is target/release/covey."

library:
	scripts/setup build
	$(CARGO) build --locked --profile library --package covey-ipasir
	scripts/library target/library target/release

build: library
	$(CARGO) build --locked --release --bins --examples

image: build
	scripts/setup image
	scripts/image target/release/covey

# For a machine that is not Arm itself.
image-arm:
	scripts/setup image
	scripts/dist aarch64
	scripts/cross arm scripts/image target/dist/covey-*-linux-aarch64/covey

dist:
	scripts/setup build
	scripts/dist $(PLATFORMS)

test-cluster: image
	scripts/setup cluster
	e2e/cluster/run target/release/covey

wasi-programs:
	scripts/cross wasi $(CARGO) build --locked --release --target wasm32-wasip1 \
		--package covey-sdk --example queens --package covey-test-task --bin test-task

test-windows: wasi-programs
	scripts/setup test
	scripts/cross windows $(CARGO) build --locked --target $(WINDOWS) --package covey --package covey-test-task
	scripts/cross windows $(CARGO) test --locked --target $(WINDOWS) --package covey --package covey-test-task \
		--package covey-platform --package covey-host --package covey-wasi --package covey-tasks --lib
	$(CARGO) build --locked --package covey-test-task
	$(CARGO) test --locked --workspace --no-run
	scripts/cross windows $(CARGO) test --locked --workspace --test e2e -- --ignored windows::

test-arm:
	scripts/setup build
	scripts/cross arm $(CARGO) build --locked --target $(ARM) --workspace --bins --tests
	scripts/cross arm $(CARGO) test --locked --target $(ARM) --workspace --lib --bins
	COVEY_WHOLE_CORPUS=threads scripts/cross arm $(CARGO) test --locked --target $(ARM) --workspace --test e2e -- corpus::

# The solver's cores are compiled too, but without optimisation, since nothing runs them.
CHECK = clippy --locked --package covey --config profile.dev.package.covey-cores.opt-level=0
check-windows:
	scripts/cross windows $(CARGO) $(CHECK) --target $(WINDOWS) -- -D warnings

# Only the platform layer differs between the two kinds of Mac.
check-macos:
	scripts/cross macos $(CARGO) $(CHECK) --target aarch64-apple-darwin -- -D warnings
	scripts/cross macos-x86 $(CARGO) clippy --locked --package covey-platform --package covey-host \
		--target x86_64-apple-darwin -- -D warnings

test-cbmc:
	scripts/setup cbmc
	$(CARGO) test --locked --workspace --test e2e -- manual::cbmc

test-upgrade:
	scripts/setup build
	mkdir -p target/$(LAST_RELEASE)
	git archive $(LAST_RELEASE) | tar -x -C target/$(LAST_RELEASE)
	cd target/$(LAST_RELEASE) && $(CARGO) build --locked --target-dir target --bin covey
	COVEY_LAST_RELEASE=$(CURDIR)/target/$(LAST_RELEASE)/target/debug/covey \
		$(CARGO) test --locked --workspace --test e2e -- --include-ignored upgrade::

# Clippy lints the crates as they compile. A separate `cargo clippy` would go through all dependencies again.
test: export RUSTC_WORKSPACE_WRAPPER = clippy-driver
test: export CLIPPY_ARGS = -Dwarnings
# Kubernetes starts some fifty times, and does so sooner with fewer garbage collections.
test: export GOGC = 400
# Many tests wait for timeouts, so two cores have room for a third.
test: export RUST_TEST_THREADS ?= 3
test:
	scripts/setup lint
	$(MAKE) --no-print-directory -j2 style test-programs
	$(CARGO) test --locked --workspace
	scripts/setup pytest

# They compile while `style` waits for its downloads.
test-programs:
	$(CARGO) test --locked --workspace --no-run

# The solver's tests with the cores' own assertions and checkers on. It builds the cores a second time.
test-cores:
	scripts/setup build
	$(CARGO) test --locked --workspace --features covey-cores/assertions --lib --test sharing -- search:: imports_ clauses_over_ kissat_refutes_ kissat_loads_

lint: style
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

style:
	scripts/setup test
	$(CARGO) fmt --all --check
	scripts/setup shellcheck .ci/run scripts/* e2e/cluster/*
	$(CC) -Wall -Wextra -Werror -Wno-unknown-pragmas -fsyntax-only -Icli/cc/runtime/lint cli/cc/runtime/*.c examples/c/*.c
	scripts/setup web
	scripts/setup python

crds:
	COVEY_WRITE_CRDS=1 $(CARGO) test --locked --package covey-api --test crds

bench-sat: build
	target/release/bench-sat $(PARTS)

bench-scaling: build
	target/release/bench-scaling $(PARTS)

bench-pool: build
	target/release/bench-pool

bench-overlay: build
	scripts/setup test
	target/release/bench-overlay $(PARTS)

bench-isolation: build
	target/release/bench-isolation $(PARTS)

bench-jobs: build wasi-programs
	scripts/setup test
	target/release/bench-jobs $(PARTS)

bench-batch: build
	target/release/bench-batch $(PARTS)

bench-proof: build
	target/release/bench-proof $(PARTS)

bench-etcd: build
	target/release/bench-etcd $(PARTS)

bench-incremental: build
	target/release/bench-incremental $(PARTS)

sim: build
	target/release/sim $(SEEDS) $(SEED)
