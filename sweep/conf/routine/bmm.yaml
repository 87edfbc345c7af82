bmm:
  op: bmm
