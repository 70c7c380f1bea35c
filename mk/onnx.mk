# ONNX's own schema becomes $(BUILD)/generated/onnx/onnx.pb-c.[ch]. mk/library.mk links it, and ONNX_SCHEMA finds it.

ONNX_SCHEMA ?= /usr/include/onnx/onnx.proto

$(BUILD)/generated/onnx/%.pb-c.c $(BUILD)/generated/onnx/%.pb-c.h: $(dir $(ONNX_SCHEMA))%.proto
	$(call say,PROTO,$<)
	@mkdir -p $(@D)
	$(Q)protoc-c --proto_path=$(<D)/.. --c_out=$(BUILD)/generated $(<D)/../onnx/$(<F)
