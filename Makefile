# One set of build flags throughout: each other set compiles every library again.
export CGO_ENABLED := 0

COMMIT := $(shell git rev-parse --short=12 HEAD 2>/dev/null)$(if $(shell git status --porcelain 2>/dev/null),-dirty)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
LINT_VERSION := v2.15.0
GOLANGCI_LINT ?= $(shell go env GOPATH)/bin/golangci-lint-$(LINT_VERSION)/golangci-lint

# Programs are compiled as the user, and only run as root.
AS_ROOT := -exec '$(SUDO) env SKIFF_TEST_BIN=$(CURDIR)/bin SKIFF_TEST_KUBECTL=$(SKIFF_TEST_KUBECTL)'

.PHONY: build hello install dist packages demo test test-vagrant test-race test-guest test-containerd test-services lint bench differential clean

BUILD := go build -ldflags '-s -w -X skiff/internal/version.commit=$(COMMIT)'
PREFIX ?= /usr/local
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64 darwin/amd64
MACHINES := /var/tmp/skiff-machines

build:
	$(BUILD) -o bin/skiff .

install: build
	$(if $(shell mkdir -p '$(DESTDIR)$(PREFIX)/bin' 2>/dev/null && test -w '$(DESTDIR)$(PREFIX)/bin' && echo writable),,$(SUDO)) packaging/stage bin/skiff '$(DESTDIR)$(PREFIX)'

# Each platform compiles every library again.
dist: build
	@scripts/install-packages rpm
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o bin/skiff-$$os-$$arch .; \
		for format in tar $$([ $$os != linux ] || echo deb rpm); do \
			packaging/pack $$format $$os $$arch bin/skiff-$$os-$$arch bin/skiff dist; \
		done; \
	done
	cd dist && sha256sum skiff* >SHA256SUMS

hello:
	go build -ldflags '-s -w' -o bin/hello ./examples/hello

packages:
	@scripts/install-packages crun conmon iptables

demo: packages build hello
	@SUDO=$(SUDO) examples/demo

test: build hello
	@scripts/install-packages crun conmon iptables iproute2 containernetworking-plugins busybox-static mmdebstrap openssh-client ca-certificates e2fsprogs xfsprogs glusterfs-server
	$(SUDO) scripts/build-machine-root $(MACHINES)
	go test $(AS_ROOT) -tags e2e -timeout 20m ./...

test-vagrant: build hello
	@scripts/install-packages mmdebstrap busybox-static iptables qemu-system-x86 qemu-utils vagrant vagrant-libvirt libvirt-daemon-system libvirt-clients dnsmasq-base
	$(SUDO) scripts/build-vagrant-box $(MACHINES)
	go test $(AS_ROOT) -tags e2e,vagrant -v -timeout 60m ./test/machines -run TestVagrant

test-guest: ARGS ?= -test.run 'TestPod|TestNFS'
test-guest: build hello
	@scripts/install-packages mmdebstrap qemu-system-x86
	go test -c -tags e2e,guest -o bin/e2e.test ./test/e2e
	$(SUDO) scripts/test-in-guest -test.v -test.parallel 1 $(ARGS)

test-containerd: build hello
	@scripts/install-packages crun conmon iptables iproute2 busybox-static containernetworking-plugins $$(command -v containerd >/dev/null || echo containerd)
	@scripts/install-packages mmdebstrap
	$(SUDO) scripts/build-machine-root $(MACHINES)
	go test $(AS_ROOT) -tags e2e,runtimes -timeout 20m ./test/e2e -run TestContainerd

ROOTS := /var/tmp/skiff-service-roots
test-services: build hello $(ROOTS)/nginx.tar $(ROOTS)/redis-server.tar $(ROOTS)/postgresql.tar
	@scripts/install-packages crun conmon iptables iproute2 busybox-static docker-registry
	go test $(AS_ROOT) -tags e2e,runtimes ./test/e2e -run 'TestRealServices|TestPostgreSQL' -args -roots $(ROOTS)

# A Debian system with one package.
$(ROOTS)/%.tar:
	@scripts/install-packages mmdebstrap
	$(SUDO) mkdir -p $(@D)
	$(SUDO) mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io --format=tar --include=$* bookworm $@.new
	$(SUDO) mv $@.new $@

# Needs a C compiler, and compiles every library again.
test-race: build hello
	CGO_ENABLED=1 go test $(AS_ROOT) -race -tags e2e -timeout 20m ./test/api

lint: $(GOLANGCI_LINT)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run ./...

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

bench: packages build
	go run $(AS_ROOT) ./test/bench $(ARGS)

differential: build
	go run ./test/differential $(ARGS)

clean:
	rm -rf bin dist
