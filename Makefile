# SERVERS=debian runs against Debian's PostgreSQL and Redis, SERVERS=conda against conda-forge's
# PostgreSQL and Valkey. By default the first servers found are used.
SERVERS ?=
PKG ?= ./...
TESTFLAGS ?=
# The programs under bench/ to run, and their flags.
BENCH ?= mirror scale queue http proxy batch cdr console
BENCHFLAGS ?=
DRILL ?= drill centers soak
DRILLFLAGS ?=
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

export CGO_ENABLED = 0

setup = scripts/setup.sh
# Expanded in the recipe's shell, after the set-up has installed things.
with_tools = PATH="$$($(setup) path $(SERVERS))"

.PHONY: build dist demo test test-zookeeper lint bench drill servers all-servers clean

build:
	go build -trimpath -o bin/siding ./cmd/siding

dist:
	scripts/dist.sh $(PLATFORMS)

demo: servers build
	$(with_tools) bin/siding demo

# One package at a time: each runs several servers of its own.
test: all-servers
	@$(setup) clients
	@$(setup) browser
	$(with_tools) SIDING_TEST_PYTHON="$$($(setup) python)" go test -p 1 -count=1 -timeout 20m $(TESTFLAGS) $(PKG)

# Apart from the rest, because ZooKeeper needs Java and a Debian package.
test-zookeeper:
	@$(setup) zookeeper
	go test -count=1 -tags zookeeper ./internal/coord/zookeeper

# The linter's cache holds paths, so one that another checkout has filled gives false findings.
lint:
	@$(setup) lint
	go vet -tags zookeeper $(PKG)
	$(with_tools) GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache golangci-lint run $(PKG)
	GOOS=darwin go build $(PKG)

bench: all-servers build
	@$(setup) peers
	for name in $(BENCH); do $(with_tools) go run ./bench/$$name $(BENCHFLAGS) || exit; done

drill: all-servers build
	@$(setup) iproute
	for name in $(DRILL); do $(with_tools) go run ./bench/$$name $(DRILLFLAGS) || exit; done

servers:
	@$(setup) servers $(SERVERS)

all-servers: servers
	@$(setup) mysql
	@$(setup) broker $(SERVERS)

clean:
	rm -rf bin dist
