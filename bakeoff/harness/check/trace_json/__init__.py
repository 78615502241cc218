"""Reads the JSON files of FlashInfer-Trace and SOL-ExecBench as ops and variants."""
