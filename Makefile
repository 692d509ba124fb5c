# `make demo` and `make test` need only Python and make. All that they install goes into .uv/ and .venv/.

PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
# --inexact keeps the cpu extra once it is there.
SYNC := $(UV) sync --frozen --inexact

.PHONY: demo test lint pytest setup

demo: setup
	@echo "Tuning a textbook matrix product, examples/kernels/matmul.cl. The gain is over its untuned form."
	$(BIN)/kernelfarm tune examples/kernels/matmul.yaml --out out
	@echo "To tune a kernel of your own, copy examples/kernels/matmul.yaml. README.md has the other ways to start."

test: lint pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: setup
	$(BIN)/pytest -n 3 --dist worksteal

setup: $(UV)
	$(SYNC)
	@$(BIN)/kernelfarm devices; status=$$?; \
	if [ $$status -ne 1 ]; then exit $$status; fi; \
	echo "No OpenCL device passed the probe, so the 'cpu' extra is being installed: Intel's OpenCL runtime for CPUs."; \
	echo "It is proprietary, under the Intel End User License Agreement for Developer Tools."; \
	echo "For a free runtime, install PoCL instead (Debian and Ubuntu: pocl-opencl-icd)."; \
	$(SYNC) --extra cpu && $(BIN)/kernelfarm devices

# Some systems ship Python with pip and without venv, and some the other way round.
$(UV):
	@if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m pip install --quiet --upgrade --target .uv uv; \
	else \
		$(PYTHON) -m venv .uv && .uv/bin/python -m pip install --quiet uv; \
	fi
