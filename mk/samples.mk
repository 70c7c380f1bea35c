# The table of op samples, for the test programs that walk it.

SAMPLE_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/samples/*.c))
$(BUILD)/tests/cuda $(BUILD)/tests/ops $(BUILD)/tests/onnx: $(SAMPLE_OBJECTS)
