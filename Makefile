SHELL := bash
PYTHON ?= $(or $(shell command -v python$(file <.python-version)),/usr/bin/python3)
# There are two environments, and .venv links to one of them. A real .venv is the user's own, and replaces both.
OWN := $(shell test -d .venv -a ! -L .venv && echo .venv)
MAIN := $(or $(OWN),.venvs/main)
LIVE := $(or $(OWN),.venvs/live)
GSTREAMER := gstreamer1.0-tools gstreamer1.0-plugins-{base,good,bad,ugly} gstreamer1.0-libav gstreamer1.0-x \
	gir1.2-gst-plugins-base-1.0 gir1.2-gst-rtsp-server-1.0 gstreamer1.0-python3-plugin-loader python3-gst-1.0 \
	fonts-dejavu-core glib-networking
TEST_TOOLS := xvfb iproute2 openssl chromium chromium-driver
# A current GStreamer, for test-gstreamer. conda-forge builds its Python bindings for 3.12 at the latest.
CONDA ?= .venvs/conda
CONDA_PACKAGES := python=3.12 pip pygobject {gstreamer,gst-plugins-{base,good,bad,ugly},gst-libav,gst-python}=1.28
# --group needs pip 25.1, and Debian 12 puts 23.0 in a new environment.
UPGRADE_PIP = $(@D)/bin/python -m pip install --quiet 'pip>=25.1'

# The user's file name reaches the shell through the environment, so that nothing in it is read as code.
override IN := $(value IN)
export IN

.PHONY: install live jetson demo test test-gstreamer
.PRECIOUS: %/.core
install: $(MAIN)/.core
	test -e .venv || ln -sfn $(MAIN) .venv

.venvs/main/bin/pip:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/apt-install python3-venv
	$(PYTHON) -m venv .venvs/main

# The distribution's Python, with its system packages visible, is the one that GStreamer's bindings are built for.
.venvs/live/bin/pip:
	scripts/apt-install python3-venv
	/usr/bin/python3 -m venv --system-site-packages .venvs/live

%/.core: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable .
	touch $@

.venvs/main/.dev: pyproject.toml | .venvs/main/bin/pip
	$(UPGRADE_PIP)
	$(@D)/bin/pip install --quiet --editable '.[bags,construct,cuda,ray,train]' --group dev
	touch $@ $(@D)/.core

.venvs/live/.test: pyproject.toml | .venvs/live/bin/pip
	$(UPGRADE_PIP)
	$(@D)/bin/pip install --quiet --editable . --group test
	touch $@ $(@D)/.core

live: $(LIVE)/.core
	scripts/apt-install $(GSTREAMER)
	$(if $(OWN),,ln -sfn $(LIVE) .venv)
	@echo "To use it: source .venv/bin/activate"

# JetPack's TensorRT and GStreamer stay in use: pip writes only inside the environment, and fetches no TensorRT.
jetson: live
	.venv/bin/pip install --quiet --editable '.[cuda]' 'cuda-bindings==12.*'

demo: install
ifeq ($(IN),)
	$(MAIN)/bin/python -m unshade.benchmarks.demo demo/synthetic.mp4
	$(MAIN)/bin/unshade remove --compare --overwrite demo/synthetic.mp4 demo/synthetic-before-after.mp4
else
	mkdir -p demo
	$(MAIN)/bin/unshade remove --compare --overwrite -- "$${IN/#\~\//$$HOME/}" demo
endif

test: BIN := .venvs/main/bin
test: .venvs/main/.dev .venvs/live/.test
	scripts/apt-install $(GSTREAMER) $(TEST_TOOLS)
	test -e .venv || ln -sfn .venvs/main .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --ignore tests/live
	.venvs/live/bin/pytest -q tests/live

$(CONDA)/bin/pip:
	micromamba create --yes --quiet --prefix $(abspath $(CONDA)) --override-channels --channel conda-forge $(CONDA_PACKAGES)

$(CONDA)/.test: pyproject.toml | $(CONDA)/bin/pip
	$(UPGRADE_PIP)
	$(@D)/bin/pip install --quiet . --group test
	touch $@

# conda-forge has no RTSP server library, so the distribution's is loaded on top of conda-forge's core and plugins.
test-gstreamer: $(CONDA)/.test
	scripts/apt-install gir1.2-gst-rtsp-server-1.0 $(TEST_TOOLS)
	ln -sf /usr/lib/*/girepository-1.0/GstRtspServer-1.0.typelib $(CONDA)/lib/girepository-1.0/
	PYTHONPATH=$(CURDIR)/src micromamba run --prefix $(abspath $(CONDA)) pytest -q tests/live
