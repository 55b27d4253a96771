# A front to CMake that first installs what is missing. docs/building.md describes the targets and the variables.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PREFIX ?=
COMPONENT ?=

# CMake reads this only for a new build folder, so an existing one keeps its generator.
export CMAKE_GENERATOR ?= Ninja
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all install test test-python demo lint format generate clean configure

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target fusewright_command fusewright fusewright_rt

# CMake reads DESTDIR from the environment, where make puts it.
install: all
	@cmake --install $(BUILD) $(if $(PREFIX),--prefix "$(PREFIX)") $(if $(COMPONENT),--component $(COMPONENT))

test: configure
	@cmake --build $(BUILD) --parallel $(JOBS)
	@scripts/run-tests $(BUILD) --parallel $(JOBS)

test-python:
	@scripts/install-dependencies manual
	@scripts/test-python

demo: all
	@scripts/demo $(BUILD)

lint: configure
	@scripts/install-dependencies lint
	@JOBS=$(JOBS) scripts/lint $(BUILD)

format:
	@scripts/install-dependencies lint
	@scripts/lint --format

generate: all
	@cmake --build $(BUILD) --parallel $(JOBS) --target fusewright_tests
	@scripts/generate $(BUILD)

clean:
	rm -rf $(BUILD)

configure:
	@scripts/install-dependencies
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
