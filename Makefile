# Given GCC 16 and CMake 4.4, each target sets up what it needs: Debian's packages with apt, and Python's in .venv.
PYTHON ?= python3
JOBS ?= $(shell nproc)
# OFF rebuilds less after an edit.
UNITY ?= ON
# What `make wheel` gives to pip.
WHEEL_SOURCE ?= .
# The roots of TensorRT SDKs, for `make check-sdks`.
SDKS ?=
# Which of the targets in tests/fuzz `make fuzz` runs, and how long each.
FUZZ ?= $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))
FUZZ_SECONDS ?= 60

# With these, ccache gives the wheel what `make build` compiled, although pip works in a copy of the sources.
export CXX
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

BIN := .venv/bin
LIBRARY_PACKAGES := ninja-build libfmt-dev nlohmann-json3-dev libxxhash-dev \
  libjpeg-dev libpng-dev libwebp-dev libtiff-dev libstb-dev
BUILD_PACKAGES := $(LIBRARY_PACKAGES) libcli11-dev libzip-dev libev-dev libnghttp2-dev libprotobuf-dev \
  protobuf-compiler libprotozero-dev libsimdjson-dev libboost1.81-dev libssl-dev zlib1g-dev
TEST_PACKAGES := $(BUILD_PACKAGES) ccache libgtest-dev libgmock-dev libheif1 chromium curl iproute2 openssl
INSTALL_PACKAGES := PYTHON=$(PYTHON) bash .ci/install-packages
CTEST := ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
PYTEST := PYTHONPATH=build/dev/python $(BIN)/python -m pytest -q
# Clang's tools would take the standard library of the system's own GCC, which may be older.
SAME_HEADERS = --gcc-install-dir=$(dir $(shell $(CXX) -print-libgcc-file-name))
TIDY = $(BIN)/run-clang-tidy.py -clang-tidy-binary $(BIN)/clang-tidy -quiet -hide-progress -j $(JOBS) -p build/dev \
  -extra-arg=$(SAME_HEADERS)
# Tests set variables, exit on purpose, and keep constant fixtures.
RELAXED_IN_TESTS := -concurrency-mt-unsafe,-performance-inefficient-vector-operation,-bugprone-throwing-static-initialization
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.hpp' '*.cu')

.PHONY: install-test-packages
.PHONY: build configure demo packages wheel test test-gpu test-packages check-sdks lint format sanitize sanitize-tsan sanitize-asan fuzz
.NOTPARALLEL:

build: configure
	cmake --build build/dev --parallel $(JOBS)

# A target of its own, as a recipe looks for ccache before its first line runs.
install-test-packages:
	$(INSTALL_PACKAGES) $(TEST_PACKAGES)

configure: .venv/has-build install-test-packages
	cmake --preset dev -DTREADLE_UNITY=$(UNITY)

demo: .venv/has-demo
	$(INSTALL_PACKAGES) $(LIBRARY_PACKAGES)
	cmake --preset release -B build/demo -DTREADLE_PYTHON=ON -DTREADLE_CUDA=OFF -DTREADLE_COMMAND=OFF \
	  -DTREADLE_SERVER=OFF -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	cmake --build build/demo --parallel $(JOBS)
	PYTHONPATH=build/demo/python $(BIN)/python examples/demo/nearest_sentence.py

packages:
	@echo $(BUILD_PACKAGES)

# build/wheels holds the wheel as pip makes it, and dist the same with the system's libraries that it needs.
# A manylinux tag would ask for a newer glibc than the wheel needs, as it stands for the version of libstdc++ too.
wheel: .venv/has-wheel
	$(INSTALL_PACKAGES) $(BUILD_PACKAGES)
	rm -rf build/wheels build/pip dist/treadle-*.whl && mkdir -p build/pip
	TMPDIR="$(CURDIR)/build/pip" $(BIN)/python -m pip wheel --no-deps --no-cache-dir --wheel-dir build/wheels \
	  "$(WHEEL_SOURCE)"
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --no-update-tags --wheel-dir dist build/wheels/*.whl

test: .venv/has-test build
	$(CTEST) build/dev --label-exclude gpu
	$(PYTEST) -m "not gpu" --numprocesses $(JOBS) --maxprocesses 4

test-gpu: .venv/has-gpu build
	nvidia-smi --list-gpus
	$(CTEST) build/dev --label-regex gpu
	$(PYTEST) -m gpu --numprocesses auto --maxprocesses 8

# The wheels are of the last commit, by its git URL.
test-packages: .venv/has-test build
	$(MAKE) wheel WHEEL_SOURCE="git+file://$(CURDIR)@$$(git rev-parse HEAD)"
	$(PYTEST) tests/packages

check-sdks:
	$(if $(SDKS),,$(error Name the SDKs' folders: make check-sdks SDKS="/opt/TensorRT-10.16 /opt/TensorRT-11.1"))
	for sdk in $(SDKS); do \
	  $(CXX) -std=c++23 -fsyntax-only -Wall -Wextra -Werror -Wno-missing-field-initializers \
	    -Wno-deprecated-declarations -Iinclude -Isrc \
	    -isystem $$sdk/include -isystem "$$(dirname "$$(command -v nvcc)")/../include" src/backend/tensorrt/sdk*.cpp \
	    && echo "compiles against $$sdk" || exit; \
	done

# clang-tidy sees what this machine builds, and so TensorRT's SDK only where its headers are.
lint: .venv/has-lint configure
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(TIDY) '^(?!.*/(\.venv|tests)/).*\.(cpp|cxx)$$'
	$(TIDY) -checks=$(RELAXED_IN_TESTS) '/tests/'

format: .venv/has-lint
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff format

sanitize: sanitize-tsan sanitize-asan

sanitize-tsan sanitize-asan: sanitize-%: .venv/has-build install-test-packages
	cmake --preset $*
	cmake --build build/$* --parallel $(JOBS)
	$(CTEST) build/$* --label-exclude gpu

# The corpora stay in build/fuzz, and so does any input that finds a fault.
fuzz: configure
	$(INSTALL_PACKAGES) clang-22 libclang-rt-22-dev llvm-22
	cmake --build build/dev --parallel $(JOBS) --target treadle
	cmake -S tests/fuzz -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_FLAGS=$(SAME_HEADERS)
	cmake --build build/fuzz --parallel $(JOBS) --target $(FUZZ:%=fuzz_%)
	cd build/fuzz && for name in $(FUZZ); do \
	  mkdir -p corpus/$$name && ./fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 \
	    -print_funcs=0 -print_final_stats=1 -artifact_prefix=$$name- corpus/$$name || exit; \
	done

$(BIN)/python:
	$(INSTALL_PACKAGES)
	$(PYTHON) -m venv .venv

# One of pyproject.toml's dependency groups.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --no-compile --group $*
	touch $@
