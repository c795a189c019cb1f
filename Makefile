PYTHON ?= python3
EXTRAS ?= dev
PYTEST ?= --numprocesses 2 --dist loadfile

.PHONY: run test test-oldest install

run: .venv/.installed
	.venv/bin/waflnet run

test: .venv/.installed
	.venv/bin/python -m pytest $(PYTEST)

test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/python -m pytest $(PYTEST)

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --no-compile --editable '.[$(EXTRAS)]'
	touch $@

# Needs Python 3.11: the oldest releases have no wheels for later ones.
.venv-oldest/.installed: pyproject.toml
	python3.11 -m venv .venv-oldest
	.venv-oldest/bin/python .ci/oldest.py >.venv-oldest/oldest.txt
	.venv-oldest/bin/python -m pip install --no-compile --requirement .venv-oldest/oldest.txt --editable '.[test]'
	touch $@
