"""How large a config may be. Each limit is far above anything in real use."""

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_NODES = 1_000_000
MAX_GROUPS = 1_000
MAX_PERMUTATIONS = 10_000_000
# A step lists its candidates in full.
MAX_CANDIDATES_IN_STEP = 300_000
MAX_SIZES_IN_GROUP = 100_000
MAX_SIZES_IN_CONFIG = 1_000_000
# Kernels take dimensions as 32-bit integers. A batch stride only has to survive JSON.
MAX_DIMENSION = (1 << 31) - 1
MAX_BATCH_STRIDE = (1 << 53) - 1
