PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2
MODEL ?= edgedet-n.wheat
OUT ?= demo
# Photos for the demo, labelled or not. Without any, it renders some scenes.
DATA ?=
SCENES = $(or $(DATA),$(OUT)/rendered)
TO_DRAW = $(SCENES)$(shell test -d "$(SCENES)/val" && echo /val)
# Tests start hundreds of Pythons, and each would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full lint zoo ship kernel

demo: $(VENV)/.train
ifeq ($(DATA),)
	test -e "$(SCENES)/data.yaml" || $(BIN)/edgedet render -o "$(SCENES)"
endif
	$(BIN)/edgedet export $(MODEL) --target cpu $(if $(DATA),--data "$(DATA)") -o "$(OUT)/model.edgedet"
	$(BIN)/edgedet bench "$(OUT)/model.edgedet" --data "$(SCENES)"
	$(BIN)/edgedet predict "$(OUT)/model.edgedet" "$(TO_DRAW)" -o "$(OUT)/predictions"

test: lint
	$(PYTEST) --dist loadfile -m "not slow"

# A few files take most of the time, so an idle process takes over the other's tests.
test-full: $(VENV)/.peers
	$(PYTEST) --dist worksteal -m slow

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Trains the shipped models on DATA, on a GPU if there is one. Repeat it to resume.
TIME ?= 60m
zoo: $(VENV)/.train
	for model in edgedet-n lsm-yolo lcw-yolo-n; do \
		$(BIN)/edgedet train $$model --data "$(DATA)" --recipe wheat --time $(TIME) -o runs/$$model \
		|| exit; done
	$(BIN)/edgedet train runs/lsm-yolo --for-tpu --data "$(DATA)" --recipe wheat --time $(TIME) \
		-o runs/lsm-yolo-tpu

# Makes the run in RUN the shipped weights MODEL, with a parity record from DATA for each scheme.
SHIPPED = models/$(subst .,/,$(MODEL))
ship: $(VENV)/.train
	$(BIN)/edgedet export "$(RUN)/weights.safetensors" --data "$(DATA)" --target orin-nano -o build/ship.edgedet
	$(BIN)/edgedet export build/ship.edgedet --data "$(DATA)" --precision int8 -o build/ship.edgedet
ifneq ($(MODEL),lsm-yolo.wheat)
	$(BIN)/edgedet export build/ship.edgedet --data "$(DATA)" --target coral -o build/ship.edgedet
endif
	$(BIN)/edgedet export build/ship.edgedet --data "$(DATA)" --target cpu -o build/ship.edgedet
# An INT8 bundle also holds the float weights, and this one's would pass 6 MB.
ifeq ($(MODEL),lcw-yolo-n.wheat)
	$(BIN)/edgedet export build/ship.edgedet --data "$(DATA)" --precision fp32 -o build/ship.edgedet
endif
	cp build/ship.edgedet $(SHIPPED).edgedet
	cp "$(RUN)/weights.safetensors" $(SHIPPED).safetensors

# Tests and times the deformable-conv kernel on this machine's GPU.
kernel: $(VENV)/.peers
	$(BIN)/pytest tests/test_kernel.py tests/test_real_gpu.py -k gpu
	$(BIN)/python benchmarks/deform_conv.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra.
$(VENV)/.train $(VENV)/.test $(VENV)/.peers: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
