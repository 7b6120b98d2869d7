"""Generators of synthetic inputs, which the benchmarks and the tests share."""
