# The record of the public interface. Both targets need clang.

COMPARE_ABI = python3 tools/abi.py include/skiff.h $(SHARED) tests/abi/record.txt

.PHONY: check-abi record-abi
check-abi: $(SHARED) ## compare the exported functions, enums and struct layouts with their record
	$(Q)$(COMPARE_ABI)
	$(Q)tests/abi/check $(SHARED)
record-abi: $(SHARED) ## update that record; anything but an addition needs a new SOVERSION
	$(Q)$(COMPARE_ABI) --record
