"""A graph whose peaks are known by hand: 2N + 1 KiB in its own order, and N + 2 KiB at best."""

FORK = """dim N = 8
graph fork(x: u8[1024]) {
  p: u8[N * 1024] = grow(x)
  q: u8[N * 1024] = grow(x)
  a: u8[1024] = narrow(p)
  b: u8[1024] = narrow(q)
  c: u8[1024] = join(a, b)
  return c
}"""
WIDE, DEEP, BACKWARDS = ({"order": list(order)} for order in ("pqabc", "paqbc", "cbaqp"))
KIB = 1024
