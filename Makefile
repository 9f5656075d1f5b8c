# Each target sets up what it needs: Debian's packages where there is apt, and Python's in .venv.
PYTHON ?= python3
JOBS ?= $(shell nproc)

BIN := .venv/bin
BUILD_PACKAGES := g++ cmake ninja-build libfmt-dev nlohmann-json3-dev libxxhash-dev
TEST_PACKAGES := $(BUILD_PACKAGES) libgtest-dev libgmock-dev
INSTALL_PACKAGES := PYTHON=$(PYTHON) bash .ci/install-packages
CTEST := ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
PYTEST := PYTHONPATH=build/dev/python $(BIN)/python -m pytest -q
TIDY := $(BIN)/run-clang-tidy.py -clang-tidy-binary $(BIN)/clang-tidy -quiet -hide-progress -j $(JOBS) -p build/dev
# Tests set variables, exit on purpose, keep constant fixtures, and are compiled as unity builds.
RELAXED_IN_TESTS := -concurrency-mt-unsafe,-performance-inefficient-vector-operation,-bugprone-suspicious-include,-bugprone-throwing-static-initialization
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.hpp' '*.cu')

.PHONY: build configure demo test test-gpu lint format sanitize sanitize-tsan sanitize-asan
.NOTPARALLEL:

build: configure
	cmake --build build/dev --parallel $(JOBS)

configure: .venv/has-build
	$(INSTALL_PACKAGES) $(TEST_PACKAGES)
	cmake --preset dev

demo: .venv/has-demo
	$(INSTALL_PACKAGES) $(BUILD_PACKAGES)
	cmake --preset release -B build/demo -DTREADLE_PYTHON=ON -DTREADLE_CUDA=OFF \
	  -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	cmake --build build/demo --parallel $(JOBS)
	PYTHONPATH=build/demo/python $(BIN)/python examples/demo/nearest_sentence.py

test: .venv/has-test build
	$(CTEST) build/dev --label-exclude gpu
	$(PYTEST) -m "not gpu"

test-gpu: .venv/has-gpu build
	nvidia-smi --list-gpus
	$(CTEST) build/dev --label-regex gpu
	$(PYTEST) -m gpu --numprocesses auto --maxprocesses 8

# clang-tidy sees what this machine builds, and so TensorRT's SDK only where its headers are.
lint: .venv/has-lint configure
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(TIDY) '^(?!.*/(\.venv|tests/cpp|tests/standin)/).*\.cpp$$'
	$(TIDY) -checks=$(RELAXED_IN_TESTS) '/tests/(cpp|standin)/'

format: .venv/has-lint
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff format

sanitize: sanitize-tsan sanitize-asan

sanitize-tsan sanitize-asan: sanitize-%: .venv/has-build
	$(INSTALL_PACKAGES) $(TEST_PACKAGES)
	cmake --preset $*
	cmake --build build/$* --parallel $(JOBS)
	$(CTEST) build/$* --label-exclude gpu

$(BIN)/python:
	$(INSTALL_PACKAGES)
	$(PYTHON) -m venv .venv

# One of pyproject.toml's dependency groups.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --no-compile --group $*
	touch $@
