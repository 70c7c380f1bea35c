# The Python environment that holds the peers: PyTorch, PaddlePaddle and ONNX Runtime. VENV=DIR uses or makes another.

VENV ?= $(BUILD)/venv
PYTHON := $(VENV)/bin/python
VENV_READY := $(VENV)/requirements.txt

$(VENV_READY): tools/requirements.txt
	$(Q)cmp -s $< $@ || { python3 -m venv $(VENV) && $(PYTHON) -m pip install -q -r $< && cp $< $@; }

.PHONY: venv
venv: $(VENV_READY) ## install the Python peers and checkers
