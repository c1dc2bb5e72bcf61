"""Scripts behind `./run`."""
