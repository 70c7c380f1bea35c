# The Python environment that holds the peers: PyTorch, PaddlePaddle and ONNX Runtime. VENV=DIR uses or makes another.

VENV ?= $(BUILD)/venv
PYTHON := $(VENV)/bin/python
# Bytecode is made only for the few modules that get imported, and stays out of the source folders.
export PYTHONPYCACHEPREFIX := $(abspath $(BUILD))/bytecode
unexport PYTHONDONTWRITEBYTECODE
VENV_READY := $(VENV)/requirements.txt

$(VENV_READY): tools/requirements.txt
	$(Q)cmp -s $< $@ || { python3 -m venv $(VENV) && $(PYTHON) -m pip install -q --no-compile -r $< && cp $< $@; }

.PHONY: venv
venv: $(VENV_READY) ## install the Python peers and checkers
