# Llama-3.1-8B
llama8b:
  hidden: 4096
  intermediate: 14336
  heads: 32
  kv_heads: 8
  vocab: 128256
  layers: 32
