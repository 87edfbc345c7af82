# Mixtral-8x7B
mixtral8x7b:
  hidden: 4096
  intermediate: 14336
  heads: 32
  kv_heads: 8
  vocab: 32000
  layers: 32
  experts: 8
  top_k: 2
