mm:
  op: mm
