mm_mxfp4:
  op: mm
  dtype: mxfp4
