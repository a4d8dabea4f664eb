# Every target installs what it needs under .env/ and builds under build/. No root is needed.

MODEL ?= HuggingFaceTB/SmolVLM-256M-Instruct
ARGS ?=
PYTHON ?= python3
BUILD ?= build

# auto: the system's CUDA toolkit; without one, a toolkit is installed if there is a GPU.
# 1: always build the CUDA back end. 0: never.
CUDA ?= auto
CUDA_ARCHITECTURES ?= $(shell tools/cuda.sh architectures)
# Compiles a folder's sources together, which is much faster. OFF is quicker after a small edit.
UNITY ?= ON
# Further options for CMake, such as -DFOVEAL_WERROR=ON.
CMAKE_FLAGS ?=
# 1: test-address and test-thread run only the short part that CI does.
QUICK ?=

RATTLER := py-rattler==0.30.0
ENVIRONMENT := PYTHONPATH=.env/bootstrap $(PYTHON) tools/environment.py
CMAKE := .env/build/bin/cmake
LIBRARIES := .env/build/.installed .env/video/.installed .env/xgrammar/.installed .env/pdfium/.installed

ifneq ($(CUDA),0)
  NVCC := $(shell tools/cuda.sh nvcc)
  ifeq ($(NVCC),)
    ifneq ($(filter 1,$(CUDA))$(shell tools/cuda.sh cards),)
      NVCC := $(CURDIR)/.env/cuda/bin/nvcc
      TOOLKIT := .env/cuda/.installed
    endif
  endif
endif

# With BUNDLE, test-gpu, bench and soak use `make bundle`'s programs and the machine's own Python.
ifdef BUNDLE
  BIN := $(BUILD)/bundle/bin
  TEST_PYTHON := $(PYTHON)
  TEST_PROGRAMS := unpack
  BENCH_PROGRAMS := unpack
  SOAK_PROGRAMS := unpack
else
  BIN := $(BUILD)/bin
  TEST_PYTHON := .env/test/bin/python
  TEST_PROGRAMS := test-programs .env/test/.installed
  BENCH_PROGRAMS := bench-programs .env/test/.installed
  SOAK_PROGRAMS := all .env/test/.installed .env/clips/.installed
endif
PYTEST := FOVEAL_BIN=$(BIN) $(TEST_PYTHON) -m pytest -q

.PHONY: all serve test test-gpu test-aarch64 test-install bench lint format bundle wheel keywords
.PHONY: lock clean configure python-programs test-programs bench-programs unpack
.PHONY: image-files test-image test-quantizers test-web test-clients
.PHONY: soak growth refusals
.PHONY: test-address test-thread fuzz
.NOTPARALLEL:

all: configure
	$(CMAKE) --build $(BUILD) --target foveal

serve: all
	exec $(BUILD)/bin/foveal serve '$(MODEL)' $(ARGS)

# pytest ends with 5 if ARGS leaves it no test, which is a failure only if both runs find none.
test: $(TEST_PROGRAMS) .env/clips/.installed .env/proxy/.installed .env/oracle/.installed
	.env/build/bin/ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	PYTHONPATH=.env/oracle $(PYTEST) -m later_transformers tests/parity tests/models $(ARGS); \
	  later=$$?; $(PYTEST) -m 'not later_transformers' $(ARGS); \
	  case $$later$$? in 00|05|50) ;; *) exit 1;; esac

test-gpu: $(TEST_PROGRAMS)
	$(PYTEST) tests/gpu $(ARGS)

test-quantizers: .env/test/.installed .env/quantizers/.installed
	FOVEAL_QUANTIZERS=.env/quantizers $(PYTEST) tests/quantizers $(ARGS)

test-address test-thread: test-%: configure-% .env/test/.installed .env/clips/.installed
	.env/test/bin/python -m tests.sanitizers $* $(BUILD)/$* $(if $(QUICK),--quick) $(ARGS)

fuzz: configure-address .env/test/.installed
	$(CMAKE) --build $(BUILD)/address --target fuzzers
	.env/test/bin/python -m tests.fuzz --build $(BUILD)/address $(ARGS)

test-install: wheel .env/test/.installed .env/clips/.installed
	FOVEAL_WHEELS=$(BUILD)/dist $(PYTEST) tests/install $(ARGS)

test-image: image-files .env/test/.installed .env/clips/.installed
	FOVEAL_IMAGE_FILES=$(BUILD)/image $(PYTEST) tests/deploy/test_image.py $(ARGS)

test-web: all .env/web/.installed .env/clips/.installed
	FOVEAL_BIN=$(BIN) .env/web/bin/python -m pytest -q tests/web $(ARGS)

test-clients: all .env/clients/.installed
	FOVEAL_BIN=$(BIN) .env/clients/bin/python -m pytest -q tests/clients $(ARGS)

test-aarch64: .env/build/.installed .env/aarch64/.installed
	tools/test_aarch64.sh $(BUILD) $(ARGS)

bench: $(BENCH_PROGRAMS)
	$(TEST_PYTHON) -m bench --bin $(BIN) $(ARGS)

soak: $(SOAK_PROGRAMS)
	$(TEST_PYTHON) -m bench.soak --bin $(BIN) $(ARGS)

growth refusals: all .env/test/.installed .env/clips/.installed
	.env/test/bin/python -m bench.$@ --bin $(BUILD)/bin $(ARGS)

lint: configure .env/lint/.installed
	.env/lint/bin/python tools/lint.py $(BUILD)

format: .env/lint/.installed
	.env/lint/bin/python tools/lint.py --format

bundle: test-programs bench-programs
	$(PYTHON) tools/bundle.py $(BUILD)/bundle.tgz \
	  $(addprefix $(BUILD)/bin/,foveal foveal-pdf fault_probe backends_test kernel_check_test \
	    cpu_ceilings cuda_ceilings vision_tower routing_server)

wheel: python-programs
	$(PYTHON) -m tools.make_wheel $(BUILD)

image-files: all .env/image/.installed
	$(PYTHON) -m tools.image_files $(BUILD)

keywords: python-programs .env/test/.installed
	$(TEST_PYTHON) -m tools.keywords $(BUILD)

lock: .env/bootstrap/.installed
	for file in env/*.in; do $(ENVIRONMENT) lock "$$(basename $$file .in)" || exit; done

clean:
	rm -rf $(BUILD)

configure: $(LIBRARIES) $(TOOLKIT)
	@$(CMAKE) -B $(BUILD) -G Ninja --toolchain cmake/toolchain.cmake --log-level=WARNING \
	  -DFOVEAL_NVCC='$(NVCC)' -DFOVEAL_CUDA_ARCHITECTURES='$(CUDA_ARCHITECTURES)' \
	  -DCMAKE_UNITY_BUILD=$(UNITY) $(CMAKE_FLAGS)

.PHONY: configure-address configure-thread
configure-address configure-thread: configure-%: $(LIBRARIES) .env/sanitize/.installed
	@$(CMAKE) -B $(BUILD)/$* -G Ninja --toolchain cmake/clang_toolchain.cmake --log-level=WARNING \
	  -DFOVEAL_SANITIZE=$* -DCMAKE_UNITY_BUILD=$(UNITY)

python-programs: configure
	$(CMAKE) --build $(BUILD) --target foveal foveal-python

test-programs: configure
	$(CMAKE) --build $(BUILD) --target foveal foveal-python tests

bench-programs: configure
	$(CMAKE) --build $(BUILD) --target foveal benchmarks

unpack:
	mkdir -p $(BUILD)/bundle
	tar -xzf '$(BUNDLE)' -C $(BUILD)/bundle --strip-components=1

.env/bootstrap/.installed:
	$(PYTHON) -m pip install --quiet --upgrade --only-binary=:all: --target $(@D) '$(RATTLER)'
	touch $@

.env/xgrammar/.installed: env/xgrammar.txt
	rm -rf $(@D)
	PYTHONPATH='$(CURDIR)/tools/metadata_only' $(PYTHON) -m pip download --quiet --no-deps \
	  --no-build-isolation --no-binary xgrammar --dest $(@D) -r $<
	tar -xzmf $(@D)/xgrammar-*.tar.gz -C $(@D) --strip-components=1
	touch $@

.env/pdfium/.installed: env/pdfium.txt
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --only-binary=:all: --target $(@D) -r $<
	touch $@

.env/quantizers/.installed .env/oracle/.installed: .env/%/.installed: env/%.txt
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --only-binary=:all: --python-version 3.12 \
	  --target $(@D) -r $<
	touch $@

.env/web/.installed .env/clients/.installed: .env/%/.installed: env/%.txt .env/test/.installed
	.env/test/bin/python -m venv --clear --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet --only-binary=:all: -r $<
	touch $@

.env/%/.installed: env/%.linux-64.lock | .env/bootstrap/.installed
	$(ENVIRONMENT) install $* $(@D)
	touch $@
