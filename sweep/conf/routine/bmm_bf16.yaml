bmm_bf16:
  op: bmm
  dtype: bf16
