# Each target makes the virtual environment that it needs.
PYTHON ?= python$(shell cat .python-version)
# For `make bench`: the LibriSpeech folder (without it, synthetic speech), and where Kaldi is.
CORPUS ?=
KALDI ?= .kaldi
# For `make fuzz`: the seconds for each target, and the targets if not all.
FUZZ_SECONDS ?= 120
FUZZ ?= $$(.venv/bin/python tests/fuzz.py)
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))))

PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
RUN := PATH="$$PWD/.venv/bin:$$PATH"

.PHONY: install install-compiled demo test test-slurm fuzz lint bench clean

install: .venv/.installed

# pocketsphinx and hmmlearn, which need a compiler. Without them, `make test` skips a few tests.
install-compiled: .venv/.installed-compiled

demo: .venv/.installed
	$(RUN) recipes/demo/run.sh --exp exp/demo

test: .venv/.installed-test
	$(RUN) pytest -n auto --maxprocesses 8 --dist worksteal

test-slurm: .venv/.installed-test
	$(RUN) pytest tests/slurm

fuzz: .venv/.installed-fuzz
	mkdir -p exp/fuzz/tmp
	for target in $(FUZZ); do \
	  TMPDIR="$$PWD/exp/fuzz/tmp" .venv/bin/python tests/fuzz.py $$target \
	    -max_total_time=$(FUZZ_SECONDS) -artifact_prefix="$$PWD/exp/fuzz/$$target-" || exit; \
	done
	rm -rf exp/fuzz/tmp

lint: .venv/.installed-lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) shellcheck --external-sources --source-path=SCRIPTDIR .ci/run recipes/*/*.sh tests/*/*.sh

bench: .venv/.installed-test .venv/.installed-compiled $(KALDI)/bin/compute-eer
	$(RUN) python -m benchmarks --kaldi "$(KALDI)" --work exp/bench \
	  $(if $(CORPUS),--corpus "$(CORPUS)") $(BENCH_OPTIONS)

clean:
	rm -rf .venv .kaldi .mypy_cache .pytest_cache .ruff_cache

.venv/.installed: pyproject.toml constraints.txt
	$(if $(shell command -v $(PYTHON)),,$(error $(PYTHON) was not found. Install it, or name it: make PYTHON=path/to/python))
	$(PYTHON) -m venv .venv
	@echo "Installing speakerfuse and its libraries into .venv; this takes a minute."
	$(PIP) --editable .
	@touch $@

.venv/.installed-%: .venv/.installed
	$(PIP) --editable '.[$*]'
	@touch $@

$(KALDI)/bin/compute-eer:
	$(if $(CONDA),,$(error Installing Kaldi needs micromamba, mamba or conda. Or set KALDI))
	$(CONDA) create --yes --quiet --prefix "$(abspath $(KALDI))" --override-channels \
	  --channel conda-forge 'kaldi=5.5.1172=cpu*'
