"""The tests and the benchmark for a machine with an NVIDIA GPU. `./run kit` collects them."""
