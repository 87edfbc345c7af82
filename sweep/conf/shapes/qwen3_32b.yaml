# Qwen3-32B
qwen3_32b:
  hidden: 5120
  intermediate: 25600
  heads: 64
  kv_heads: 8
  head_dim: 128
  vocab: 151936
  layers: 64
