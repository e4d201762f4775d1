# Every target sets up what it needs. It takes Python 3.11+, Java 17+ and make.
PYTHON ?= python3
DIST ?= dist
BIN := .venv/bin
EXECUTOR_PACKAGES := numba numpy pandas pyarrow scipy

.PHONY: install demo test lint system-test benchmark bundle java

install: .venv/ready

demo: java .venv/ready
	$(BIN)/prefspark demo

test: java .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

system-test: java .venv/dev .venv-spark40/ready .venv-airflow/ready
	$(BIN)/pytest -m "system or slow"

benchmark: java .venv/dev
	$(BIN)/python benchmarks/speed.py

# The code and its dependencies, for executors that have neither. See docs/clusters.md.
bundle: .venv/ready
	rm -rf $(DIST)/packages $(DIST)/prefspark.zip
	$(BIN)/pip install -q --no-compile -c constraints.txt --target $(DIST)/packages $(EXECUTOR_PACKAGES)
	cd $(DIST)/packages && tar -cf ../packages.tar * && cd .. && rm -r packages
	cp -R prefspark $(DIST)/ && find $(DIST)/prefspark -name __pycache__ -prune -exec rm -r {} +
	$(BIN)/python -m zipfile -c $(DIST)/prefspark.zip $(DIST)/prefspark && rm -r $(DIST)/prefspark

java:
	@command -v "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" > /dev/null \
		|| { echo "Java was not found: install Java 17 or newer, such as openjdk-17-jre."; exit 1; }

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/dev: .venv/ready
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

.venv-spark40/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-spark40
	grep -v -E '^(pyspark|py4j)=' constraints.txt > .venv-spark40/constraints.txt
	.venv-spark40/bin/pip install -q -c .venv-spark40/constraints.txt -e . "pyspark==4.0.*"
	touch $@

.venv-airflow/ready: dags/requirements.txt
	$(PYTHON) -m venv .venv-airflow
	.venv-airflow/bin/pip install -q -r dags/requirements.txt
	touch $@
