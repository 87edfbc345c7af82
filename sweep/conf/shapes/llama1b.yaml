# Llama-3.2-1B
llama1b:
  hidden: 2048
  intermediate: 8192
  heads: 32
  kv_heads: 8
  vocab: 128256
  layers: 16
