# DeepSeek-V3
deepseek_v3:
  hidden: 7168
  intermediate: 18432
  heads: 128
  head_dim: 128
  vocab: 129280
  layers: 61
  experts: 256
  top_k: 8
  expert_intermediate: 2048
  shared_intermediate: 2048
  dense_layers: 3
  kv_rank: 512
  q_rank: 1536
  rope_dim: 64
  value_dim: 128
