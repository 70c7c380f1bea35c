# Live comparisons with other frameworks. Each tests/conformance/check_NAME.py is a script; CHECKS="NAME ..." picks some.

CHECKS ?= $(patsubst tests/conformance/check_%.py,%,$(sort $(wildcard tests/conformance/check_*.py)))
RUN_PEER = SKIFF_LIB=$(abspath $(SHARED)) $(PYTHON)

.PHONY: conformance
conformance: all $(VENV_READY) ## compare with PyTorch, PaddlePaddle and the other peers
	$(Q)$(MAKE) --keep-going --output-sync $(CHECKS:%=conformance-%)

# The scripts run side by side, so their idle threads must sleep.
conformance-%:
	$(Q)OMP_WAIT_POLICY=passive $(RUN_PEER) tests/conformance/check_$*.py

# check_finetune.py and check_finetune_lm.py run these.
conformance: $(addprefix $(BUILD)/bin/,finetune classify finetune_lm generate)

.PHONY: references
references: $(VENV_READY) ## regenerate the tests' reference values from PyTorch
	$(Q)$(RUN_PEER) tools/make_references.py
