# The tests that take minutes, or gigabytes, which `make test` leaves out.

.PHONY: stress
stress: export CK_TIMEOUT_MULTIPLIER := 6
stress: test-stress ## run the long tests: 100,000 steps, and tensors past 2^31 elements; needs 14 GB
