"""Array operations whose stock lowering is slow on the CPU, each with a faster equal."""
