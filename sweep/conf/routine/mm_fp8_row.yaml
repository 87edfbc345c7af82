mm_fp8_row:
  op: mm
  dtype: fp8_row
