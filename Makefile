# Every target sets up what it needs: Debian's packages, .venv and the build.

PYTHON := .venv/bin/python
BUILD := build/dev
JOBS ?= $(shell nproc)
export PYTHONPATH := $(CURDIR)/python

VENV_STAMP := .venv/requirements-$(firstword $(shell cksum requirements-dev.txt))
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.h' '*.cu' '*.cuh')

.PHONY: setup build demo demo-cpp test test-shim test-gpu stress sanitize bench bench-distributed check-peers check-mxnet check-cluster linters lint format tidy clean

setup: $(VENV_STAMP) .venv/bin/plait
	@tools/install_packages.sh

.venv/bin/plait: | $(VENV_STAMP)
	printf '#!/bin/sh\nexec "$$(dirname "$$(readlink -f "$$0")")/python" -m plait "$$@"\n' > $@
	chmod +x $@

$(VENV_STAMP):
	@tools/install_packages.sh
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet -r requirements-dev.txt
	$(PYTHON) -c "import site; open(site.getsitepackages()[0] + '/plait.pth', 'w').write('../../../../python')"
	touch $@

$(BUILD)/build.ninja: | setup
	cmake -S . -B $(BUILD) -G Ninja -DPLAIT_PYTHON=ON -DPLAIT_TESTS=ON -DPLAIT_EXAMPLES=ON \
	  -DPLAIT_WERROR=ON -DPython_EXECUTABLE=$(CURDIR)/$(PYTHON)

build: $(BUILD)/build.ninja
	ninja -C $(BUILD) -j$(JOBS)

demo: build
	$(PYTHON) example/fashion_mnist.py

demo-cpp: build
	$(BUILD)/example/fashion_mnist

test: build
	$(BUILD)/tests/plait_tests --gtest_brief=1
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q -n $(JOBS)
	PLAIT_SIMD=none OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q -n $(JOBS) -k "not simulated and not sim: and not cuda" tests/operator tests/optim
	for setting in PLAIT_TEST_THREADS=3 PLAIT_TEST_THREADS=7 PLAIT_TEST_THREADS=32 PLAIT_SIMD=avx2 PLAIT_SIMD=amx; do \
	  env $$setting OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q -n $(JOBS) -k "not simulated and not sim: and not cuda" \
	    tests/operator/test_tiled_kernels.py tests/operator/test_harness.py::test_case || exit; done
	if [ -e $(BUILD)/libplait_cuda.so ]; then $(MAKE) test-shim; else echo "SKIPPED: the CUDA backend is not built"; fi

# The CUDA backend with no GPU: its kernels run on the CPU, and then NVRTC compiles them.
test-shim: build
	rm -rf build/shim
	OMP_WAIT_POLICY=passive tools/with_shim.sh $(PYTHON) -m pytest -q -n $(JOBS) -k "not cpu" tests/operator tests/autograd tests/graph tests/cuda tests/optim tests/kvstore/test_stores.py tests/engine/test_errors.py
	tools/with_shim.sh $(BUILD)/tests/plait_tests --gtest_brief=1 --gtest_filter='Cuda*'
	$(PYTHON) tools/compile_kernels.py build/shim/sources

test-gpu: build
	@if $(PYTHON) -c "import plait, sys; sys.exit(not plait.cuda.is_available())"; then \
	  PLAIT_TEST_DEVICE=cuda:0 $(PYTHON) -m pytest -q -n $(JOBS) && $(PYTHON) example/fashion_mnist.py --device cuda; \
	else echo "SKIPPED: there is no GPU; 'plait doctor' says why"; fi

stress: build
	PLAIT_TEST_STRESS=1 $(PYTHON) -m pytest -q --timeout=3600

# ThreadSanitizer cannot see inside the system's OpenMP, so its kernels get one thread, and the
# tests that ask for more are left out.
sanitize: setup
	cmake -S . -B build/tsan -G Ninja -DPLAIT_TESTS=ON -DPLAIT_CUDA=OFF -DPLAIT_SANITIZE=thread
	ninja -C build/tsan -j$(JOBS)
	PLAIT_NUM_THREADS=1 setarch -R build/tsan/tests/plait_tests --gtest_brief=1 --gtest_filter='-Gemm*:OpenMp*'
	cmake -S . -B build/asan -G Ninja -DPLAIT_TESTS=ON -DPLAIT_CUDA=OFF -DPLAIT_SANITIZE=address,undefined
	ninja -C build/asan -j$(JOBS)
	setarch -R build/asan/tests/plait_tests --gtest_brief=1

# PyTorch and JAX live in an environment of their own. PEERS may name one that you have.
PEERS ?= build/peers
$(PEERS)/bin/python:
	[ -e $@ ] || micromamba create -y -q -p $(abspath $(PEERS)) -c conda-forge python=3.11 pytorch-cpu jax numpy safetensors \
	  timm transformers peft onnx onnxruntime

# The newest PyTorch needs a newer Python. On AMD's processors, OpenBLAS can be far faster than MKL.
build/newest-peer/bin/python:
	micromamba create -y -q -p $(abspath build/newest-peer) -c conda-forge python=3.13 'pytorch>=2.14=cpu_mkl*' numpy
build/openblas-peer/bin/python:
	micromamba create -y -q -p $(abspath build/openblas-peer) -c conda-forge python=3.13 numpy \
	  'pytorch=*=cpu_generic*' 'libblas=*=*openblas'

BENCH_PEERS ?= $(addsuffix /bin/python,build/newest-peer build/openblas-peer $(PEERS))
bench: build $(BENCH_PEERS)
	$(PYTHON) bench/compare.py $(addprefix --peers ,$(BENCH_PEERS)) $(ARGS)
	$(PYTHON) bench/compare.py $(addprefix --peers ,$(BENCH_PEERS)) --bf16 $(ARGS)

check-peers: build $(PEERS)/bin/python check-mxnet
	$(PYTHON) bench/check_peers.py --peers $(PEERS)/bin/python $(ARGS)
	for check in $(filter-out %/mxnet_import.py,$(wildcard bench/peer_checks/[a-z]*.py)); do \
	  $(PEERS)/bin/python $$check || exit; done

# MXNet needs an old NumPy, and so an environment of its own. MXNET_GRAPHS may name folders of checkpoints.
MXNET_PEER ?= build/mxnet
$(MXNET_PEER)/bin/python:
	micromamba create -y -q -p $(abspath $(MXNET_PEER)) -c conda-forge python=3.10 pip
	$@ -m pip install --quiet mxnet==1.9.1 'numpy<1.24' || { rm -f $@; exit 1; }

check-mxnet: build $(MXNET_PEER)/bin/python
	$(PYTHON) bench/peer_checks/mxnet_import.py --mxnet $(MXNET_PEER)/bin/python $(MXNET_GRAPHS)

bench-distributed: build $(PEERS)/bin/python
	$(PYTHON) bench/distributed.py --peers $(PEERS)/bin/python $(ARGS)

# These come from conda-forge, since the system's packages would start a service.
CLUSTER_TOOLS ?= build/cluster
$(CLUSTER_TOOLS)/openmpi:
	micromamba create -y -q -p $(abspath $@) -c conda-forge openmpi openssh
$(CLUSTER_TOOLS)/mpich:
	micromamba create -y -q -p $(abspath $@) -c conda-forge mpich

check-cluster: build $(PEERS)/bin/python $(addprefix $(CLUSTER_TOOLS)/,openmpi mpich)
	@tools/install_packages.sh iproute2 procps
	$(PYTHON) tools/check_cluster.py --tools $(CLUSTER_TOOLS) --peers $(PEERS) $(ARGS)

linters:
	@tools/install_packages.sh clang-format-19 clang-tidy-22 libclang-rt-22-dev libomp-22-dev

lint: build tidy
	@clang-format-19 --dry-run --Werror $(SOURCES)
	$(PYTHON) tools/check_includes.py
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# The bindings are checked in the groups that they compile in. CUDA's files need its headers,
# and each architecture's its own compiler.
UNGROUPED = $(patsubst $(BUILD)/python/CMakeFiles/_C.dir/%.o,python/%,$(wildcard $(BUILD)/python/CMakeFiles/_C.dir/bindings/*.o))
UNBUILT = $(if $(filter x86_64,$(shell uname -m)),%_arm.cc,%_x86.cc) \
  $(if $(wildcard $(BUILD)/libplait_cuda.so),,src/backend/cuda/% %_cuda.cc tests/cuda/shim/%)
tidy: build linters
	@printf '%s\n' $(filter-out python/% cmake/% $(UNBUILT),$(filter %.cc,$(SOURCES))) $(BUILD)/python/CMakeFiles/_C.dir/Unity/*.cxx $(UNGROUPED) | \
	  xargs -P$(JOBS) -n1 clang-tidy-22 -p $(BUILD) --quiet

format: setup linters
	@clang-format-19 -i $(SOURCES)
	$(PYTHON) -m ruff check --fix --quiet --exit-zero
	$(PYTHON) -m ruff format

clean:
	rm -rf build python/plait/_C python/plait/*.so

include packaging/packaging.mk
include docs/site/site.mk
include packaging/check_install.mk
include tools/check_processors.mk
