# Prints `entries` equal functions, each with n feed-forward layers in blockwise FP8:
#   awk -v n=128 [-v entries=1] [-v rows=4] [-v d=128] [-v h=256] -f layers.awk
function tensor(a, b, type) { return "tensor<" a "x" b "x" type ">" }
function weight(name, i, shape) {
  printf ",\n    %%w_%s%d: !w_%s {kernel.layout = #col}, %%s_%s%d: !s_%s {kernel.layout = #col}", \
    name, i, shape, name, i, shape
}
function product(name, i, input, shape, result) {
  printf "  %%%s%d = kernel.scaled_matmul %%%sq%d scale(%%%ss%d) block(1, 128), ", name, i, input, i, input, i
  printf "%%w_%s%d scale(%%s_%s%d) block(128, 128) : (!%sq, !%ss, !w_%s, !s_%s) -> !%s\n", \
    name, i, name, i, input, input, shape, shape, result
}
BEGIN {
  if (!entries) entries = 1
  if (!rows) rows = "?"
  if (!d) d = 128
  if (!h) h = 256
  print "#col = #kernel.layout<col_major>\n!norm = tensor<" d "xbf16>"
  print "!x = " tensor(rows, d, "bf16") "\n!xq = " tensor(rows, d, "f8E4M3FN") "\n!xs = " tensor(rows, d / 128, "f32")
  print "!h = " tensor(rows, h, "bf16") "\n!hq = " tensor(rows, h, "f8E4M3FN") "\n!hs = " tensor(rows, h / 128, "f32")
  print "!w_in = " tensor(d, h, "f8E4M3FN") "\n!s_in = " tensor(d / 128, h / 128, "f32")
  print "!w_out = " tensor(h, d, "f8E4M3FN") "\n!s_out = " tensor(h / 128, d / 128, "f32")
  for (e = 0; e < entries; e++) {
    printf "func.func @model%d(%%x0: !x", e
    for (i = 0; i < n; i++) {
      printf ",\n    %%norm%d: !norm", i
      weight("gate", i, "in"); weight("up", i, "in"); weight("down", i, "out")
    }
    print ") -> !x {"
    for (i = 0; i < n; i++) {
      printf "  %%n%d = kernel.rms_norm %%x%d, %%norm%d eps(1.0e-5) : (!x, !norm) -> !x\n", i, i, i
      printf "  %%xq%d, %%xs%d = kernel.quantize %%n%d block(1, 128) : (!x) -> (!xq, !xs)\n", i, i, i
      product("gate", i, "x", "in", "h"); product("up", i, "x", "in", "h")
      printf "  %%h%d = kernel.gated_act %%gate%d, %%up%d activation(silu) : (!h, !h) -> !h\n", i, i, i
      printf "  %%hq%d, %%hs%d = kernel.quantize %%h%d block(1, 128) : (!h) -> (!hq, !hs)\n", i, i, i
      product("down", i, "h", "out", "x")
      printf "  %%x%d = arith.addf %%x%d, %%down%d : !x\n", i + 1, i, i
    }
    print "  return %x" n " : !x\n}"
  }
}
