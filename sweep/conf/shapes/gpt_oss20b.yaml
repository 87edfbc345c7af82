# gpt-oss-20b
gpt_oss20b:
  hidden: 2880
  intermediate: 2880
  heads: 64
  kv_heads: 8
  head_dim: 64
  vocab: 201088
  layers: 24
  experts: 32
  top_k: 4
