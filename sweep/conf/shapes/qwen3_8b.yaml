# Qwen3-8B
qwen3_8b:
  hidden: 4096
  intermediate: 12288
  heads: 32
  kv_heads: 8
  head_dim: 128
  vocab: 151936
  layers: 36
