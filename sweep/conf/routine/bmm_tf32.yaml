bmm_tf32:
  op: bmm
  dtype: tf32
