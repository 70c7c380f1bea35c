# The runner of ONNX's own operator tests. It reads TensorProtos, so it links the library's objects.

all: $(BUILD)/bin/onnx_cases
$(BUILD)/obj/tools/onnx_cases.o: | generated
$(BUILD)/bin/onnx_cases: $(BUILD)/obj/tools/onnx_cases.o $(OBJECTS)
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) $(SANITIZER) $(LDFLAGS) $^ -Wl,--as-needed $(LIBRARY_LIBS) -o $@
