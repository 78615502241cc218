"""The cases that the fuzzer draws for an op."""
