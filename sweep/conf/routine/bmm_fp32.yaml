bmm_fp32:
  op: bmm
  dtype: fp32
