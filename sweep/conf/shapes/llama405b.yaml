# Llama-3.1-405B
llama405b:
  hidden: 16384
  intermediate: 53248
  heads: 128
  kv_heads: 8
  vocab: 128256
  layers: 126
