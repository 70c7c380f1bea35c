# Each FOLDER/NAME.proto becomes $(BUILD)/generated/FOLDER/NAME.pb-c.[ch], included as "FOLDER/NAME.pb-c.h".

PROTO_SOURCES := $(PROTOS:%.proto=$(BUILD)/generated/%.pb-c.c)
PROTO_HEADERS := $(PROTO_SOURCES:.c=.h)

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto
	$(call say,PROTO,$<)
	@mkdir -p $(@D)
	$(Q)protoc-c --c_out=$(BUILD)/generated $<

$(BUILD)/obj/%.pb-c.o: $(BUILD)/generated/%.pb-c.c formats/protobuf.h
	$(call say,CC,$<)
	@mkdir -p $(@D)
	$(Q)$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -DSKF__GENERATED -include formats/protobuf.h -c $< -o $@

$(OBJECTS): | $(PROTO_HEADERS)
.PHONY: generated
generated: $(PROTO_HEADERS)
