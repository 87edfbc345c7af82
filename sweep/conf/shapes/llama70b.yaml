# Llama-3.1-70B
llama70b:
  hidden: 8192
  intermediate: 28672
  heads: 64
  kv_heads: 8
  vocab: 128256
  layers: 80
