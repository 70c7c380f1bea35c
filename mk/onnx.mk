# ONNX's own schema becomes $(BUILD)/generated/onnx/onnx.pb-c.[ch]. mk/library.mk links it, and ONNX_SCHEMA finds it.

ONNX_SCHEMA ?= /usr/include/onnx/onnx.proto

$(BUILD)/generated/onnx/%.pb-c.c $(BUILD)/generated/onnx/%.pb-c.h: $(dir $(ONNX_SCHEMA))%.proto
	$(call say,PROTO,$<)
	@mkdir -p $(@D)
	$(Q)protoc-c --proto_path=$(<D)/.. --c_out=$(BUILD)/generated $(<D)/../onnx/$(<F)

# The op samples as a library, from which tests/conformance/check_onnx_samples.py takes its cases. Those of weights.c
# call functions that libskiff.so does not export.
$(BUILD)/lib/libsamples.so: $(filter-out %/trial.c %/sweep.c %/weights.c,$(wildcard tests/samples/*.c)) \
		tests/numbers.c $(wildcard tests/samples/*.h) $(SHARED)
	$(call say,LINK,$@)
	$(Q)$(CC) $(PUBLIC_CFLAGS) -I. -shared -fPIC $(filter %.c,$^) $(LDFLAGS) -L$(@D) -Wl,-rpath,'$$ORIGIN' -lskiff \
		$(TEST_LIBS) -lm -o $@
conformance: $(BUILD)/lib/libsamples.so
