# What tests/faults and tests/threads need beyond the rules for every folder of tests.

# tests/faults/heap.c and disk.c stand between the library and these.
FAULTY_CALLS := skf__allocate skf__buffer_allocate skf__handle skf__borrowed_handle json_load_callback \
	open close write pread fsync linkat rename mkdir
$(BUILD)/tests/faults: private override LDFLAGS += $(FAULTY_CALLS:%=-Wl,--wrap=%)
$(BUILD)/tests/faults: $(BUILD)/obj/device/cuda/runtime/plans.o $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/samples/*.c))
$(BUILD)/tests/threads: $(BUILD)/obj/tests/faults/trainee.o

# ThreadSanitizer cannot see libgomp's synchronization, so kernels run on one thread each, and keep their usual objects.
# It also needs an address space that newer kernels randomize away.
TSAN_SOURCES := $(filter-out onnx/export/%,$(SOURCES)) $(wildcard tests/threads/*.c) tests/faults/trainee.c
TSAN_OBJECTS := $(TSAN_SOURCES:%.c=$(BUILD)/obj/tsan/%.o) $(filter-out $(TSAN_SOURCES:%.c=$(BUILD)/obj/%.o),$(OBJECTS))

$(BUILD)/obj/tsan/%.o: %.c | generated
	$(call say,CC,"$< (tsan)")
	@mkdir -p $(@D)
	$(Q)$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) -fsanitize=thread -O1 -g1 -MMD -MP -c $< -o $@

$(BUILD)/tsan/threads: $(TSAN_OBJECTS) $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/*.c))
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) -fsanitize=thread $(LDFLAGS) $^ $(LIBRARY_LIBS) $(TEST_LIBS) -o $@

.PHONY: check-races
check-races: $(BUILD)/tsan/threads ## run tests/threads under ThreadSanitizer
	@OMP_NUM_THREADS=1 TSAN_OPTIONS='halt_on_error=1 second_deadlock_stack=1 suppressions=tests/threads/suppressions' \
		$$(setarch -R true 2>/dev/null && echo setarch -R) tools/run-tests $<
