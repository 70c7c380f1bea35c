# The misuse test is hundreds of small functions, which take longer to optimize than to run.

$(BUILD)/obj/tests/misuse/%.o: override CFLAGS += -O0
