"""Matrix products: their types, sizes, solutions, rules and kernels."""
