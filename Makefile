PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MODEL ?= edgedet-n.wheat
OUT ?= demo
# Photos for the demo, labelled or not. Without any, it renders some scenes.
DATA ?=
SCENES = $(or $(DATA),$(OUT)/rendered)
TO_DRAW = $(SCENES)$(shell test -d "$(SCENES)/val" && echo /val)

.PHONY: demo test test-full lint

demo: $(VENV)/.train
ifeq ($(DATA),)
	test -e "$(SCENES)/data.yaml" || $(BIN)/edgedet render -o "$(SCENES)"
endif
	$(BIN)/edgedet export $(MODEL) --target cpu $(if $(DATA),--data "$(DATA)") -o "$(OUT)/model.edgedet"
	$(BIN)/edgedet bench "$(OUT)/model.edgedet" --data "$(SCENES)"
	$(BIN)/edgedet predict "$(OUT)/model.edgedet" "$(TO_DRAW)" -o "$(OUT)/predictions"

test: lint
	$(BIN)/pytest -m "not slow"

test-full: $(VENV)/.peers
	$(BIN)/pytest -m slow

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra.
$(VENV)/.train $(VENV)/.test $(VENV)/.peers: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
