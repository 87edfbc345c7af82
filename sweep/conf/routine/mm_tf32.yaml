mm_tf32:
  op: mm
  dtype: tf32
