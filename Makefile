# The short way to build, run and test cria. CMake does the work, and can be used without this file.
MODEL ?= ibm-granite/granite-4.0-350m
QUANT ?= Q8_0
PREFIX ?= /usr/local
WHEEL_CUDA ?= OFF
PYTHON := .venv/bin/python

BUILD_PACKAGES := build-essential cmake ninja-build pkg-config ca-certificates libjansson-dev libpcre2-dev \
	libutf8proc-dev libxxhash-dev libhwloc-dev libcurl4-openssl-dev libssl-dev libedit-dev libmicrohttpd-dev \
	libjpeg-dev libpng-dev libwebp-dev libgif-dev libopenblas0-pthread
TEST_PACKAGES := libcmocka-dev python3-venv clang clang-format clang-tidy libclang-rt-dev git \
	libopenmpi-dev openmpi-bin haproxy
# The newest versions that the tests have passed with.
CLIENT_PROGRAMS := 'codex<=0.106.0' 'crush<=0.46.1' 'ollama=0.24.0=cpu*'

# These reach the recipes through the environment, so that neither make nor the shell reads them as code.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
export MODEL PROMPT

# MODEL is a path if it looks like one. A GGUF is already quantised, and so runs as it is.
define with_model
case "$$MODEL" in /*|.*|*.gguf) source=-m;; *) [ -e "$$MODEL" ] && source=-m || source=-hf;; esac; \
case "$$MODEL" in *.gguf|*[Gg][Gg][Uu][Ff]|*:*) quant=;; *) quant="$(QUANT)";; esac; \
exec build/cria $(1) $$source "$$MODEL" $${quant:+--quant $$quant}
endef

configure_sanitized := cmake -B build-sanitize -G Ninja -DCRIA_TESTS=ON -DCRIA_SANITIZE=address,undefined

.PHONY: all run serve install deb wheel test test-page test-install test-levels test-cuda gpu-bundle check-gpu \
	check-full clients fuzzers test-fuzz lint sanitize test-tools clean

all:
	@tools/install-packages $(BUILD_PACKAGES)
	@[ -f build/build.ninja ] || cmake -B build -G Ninja >&2
	@cmake --build build --target cria cria_shared cria_manual cria_cuda >&2

run: all
	@$(call with_model,run) $${PROMPT:+-p "$$PROMPT"} $(ARGS)

serve: all
	@$(call with_model,serve) $(ARGS)

# Only some shells expand the ~ of PREFIX=~/.local. The loader finds a new library only after ldconfig.
install: all
	cmake --install build --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"
	@[ -n "$(DESTDIR)" ] || [ "$$(id -u)" != 0 ] || ldconfig

deb:
	@tools/install-packages $(BUILD_PACKAGES) file
	cmake -B build-deb -G Ninja -DCMAKE_INSTALL_PREFIX=/usr -DCRIA_CUDA_ARCHITECTURES=all $(ARGS)
	cmake --build build-deb --target package

# auditwheel copies in the system's libraries, so the wheel needs none of them. Debian 12's patchelf is too old for it.
wheel: export PATH := $(CURDIR)/build-wheel/tools/bin:$(PATH)
wheel:
	@tools/install-packages $(BUILD_PACKAGES) python3-venv
	@[ -x build-wheel/tools/bin/pip ] || python3 -m venv build-wheel/tools
	build-wheel/tools/bin/pip install --quiet auditwheel patchelf
	rm -rf build-wheel/bare build-wheel/*.whl
	build-wheel/tools/bin/pip wheel --no-deps --wheel-dir build-wheel/bare --config-settings build-dir=build-wheel/cmake \
		--config-settings cmake.args="-DCRIA_CUDA=$(WHEEL_CUDA);-DCRIA_CUDA_ARCHITECTURES=all" .
	build-wheel/tools/bin/auditwheel repair --wheel-dir build-wheel build-wheel/bare/*.whl

test-tools:
	@tools/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@[ -x $(PYTHON) ] || python3 -m venv .venv
	$(PYTHON) -m pip install --quiet -r tests/requirements.txt
	cmake -B build -G Ninja -DCRIA_TESTS=ON -DCRIA_WERROR=ON

test: test-tools
	cmake --build build
	ctest --test-dir build --output-on-failure --parallel $$(nproc)
	$(PYTHON) -m pytest -n auto

# The chat page, in a browser. Set CHROMIUM to use one that is already installed.
test-page: test-tools
	@[ -n "$$CHROMIUM" ] || tools/install-packages chromium
	cmake --build build --target cria
	$(PYTHON) -m pytest -m page

# Installs into a temporary folder, and unpacks the Debian packages into another.
test-install: test-tools
	@tools/install-packages file man-db zsh fish
	cmake --build build --target cria cria_shared cria_manual
	$(PYTHON) -m pytest -m install

# From an x86 machine: Arm under qemu, and the x86 levels above AVX2 on emulated instructions.
test-levels: test-tools
	cmake --build build --target cria sampled_logits image_logits emulated_levels
	tools/build-arm
	$(PYTHON) -m pytest -n auto -m levels

# Without a GPU: the plug-in's sources on an emulated one, under the sanitizers, and through nvcc if there is one.
test-cuda: test-tools
	$(configure_sanitized)
	cmake --build build-sanitize --target cuda_tests cuda_compiles
	CRIA_BUILD=build-sanitize $(PYTHON) -m pytest -n auto -m 'cuda and not full'

# What check-gpu runs. Making it needs nvcc but no GPU, and build/gpu-bundle.tar.zst can go to another machine.
gpu-bundle: test-tools
	@tools/install-packages zstd
	cmake --build build --target gpu_programs
	rm -rf build/gpu-bundle
	$(PYTHON) tests/python/support/gpu_bundle.py build/gpu-bundle

# On a real GPU, with no network and nothing to build.
check-gpu:
	@[ -f build/gpu-bundle.tar.zst ] || { echo "There is no bundle; run make gpu-bundle first." >&2; false; }
	rm -rf build/gpu-bundle
	tar --zstd -xf build/gpu-bundle.tar.zst -C build
	build/gpu-bundle/check-gpu $(ARGS)

lint: test-tools
	$(PYTHON) tools/lint.py

# The C tests and the engine's own, under AddressSanitizer and UndefinedBehaviorSanitizer.
sanitize: test-tools
	$(configure_sanitized)
	cmake --build build-sanitize
	ctest --test-dir build-sanitize --output-on-failure --parallel $$(nproc)
	CRIA_BUILD=build-sanitize $(PYTHON) -m pytest -n auto -m 'sanitized and not full'

# libFuzzer programs for the parsers. The ordinary build makes some of their seeds.
fuzzers: test-tools
	cmake --build build --target cria tokenizer_driver
	cmake -B build-fuzz -G Ninja -DCMAKE_C_COMPILER=clang -DCRIA_TESTS=ON -DCRIA_WERROR=ON -DCRIA_FUZZ=ON
	cmake --build build-fuzz --target fuzzers

test-fuzz: fuzzers
	$(PYTHON) -m pytest -n auto -m fuzz

# The agents and libraries of docs/clients.md, apart from .venv. Codex, Crush and Ollama's program need micromamba.
clients:
	@[ -x build/clients/libraries/bin/python ] || python3 -m venv build/clients/libraries
	build/clients/libraries/bin/python -m pip install --quiet --no-compile -r tests/requirements-clients.txt
	@if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/build/clients/programs" --override-channels \
			--channel conda-forge $(CLIENT_PROGRAMS); \
	else echo "There is no micromamba, so the tests of Codex, Crush and Ollama will be skipped." >&2; fi

# Slow tests, and those that need PyTorch. Comparisons with llama.cpp run if LLAMA_CPP names a built checkout.
check-full: test fuzzers clients
	$(PYTHON) -m pip install --quiet -r tests/requirements-full.txt
	cmake --build build --target cuda_tests cuda_compiles_for_all
	$(PYTHON) -m pytest -m full

clean:
	rm -rf build build-* .venv
