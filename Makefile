PYTHON ?= python3

.PHONY: test lint demo bench baseline compare load clean

# Each target installs the current source into a fresh environment of its own, .venv-<target>.
define environment
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/pip install --quiet ".[$(1)]"
endef

test:
	$(call environment,test)
	$(MAKE) lint BIN=.venv-$@/bin/
	.venv-$@/bin/pytest

lint:
	$(BIN)ruff check
	$(BIN)ruff format --check
	$(BIN)cython-lint src/fastgp/_core/*.pyx src/fastgp/_core/*.pxd
	$(BIN)mypy

demo:
	$(call environment,demo)
	.venv-$@/bin/python examples/co2.py build/co2.png

bench:
	$(call environment,test)
	.venv-$@/bin/pytest bench --benchmark-only --benchmark-columns=median,iqr,rounds

baseline:
	$(call environment,test)
	.venv-$@/bin/python bench/regressions.py save

compare:
	$(call environment,test)
	.venv-$@/bin/python bench/regressions.py compare

load:
	$(call environment,test)
	.venv-$@/bin/python bench/load.py

clean:
	rm -rf .venv-* build dist
