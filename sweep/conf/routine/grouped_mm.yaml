grouped_mm:
  op: grouped_mm
