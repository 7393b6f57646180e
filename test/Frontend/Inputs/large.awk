# Prints a program of n functions, or of one function with n ops:
#   awk -v kind=functions|elementwise|mixed|products -v n=1000 [-v rows=64] -f large.awk
function norm(i) { return "kernel.rms_norm %v" i " eps(1.0e-6) : (!x) -> !x" }
function op(i) {
  if (kind == "products") return "kernel.matmul %v" i ", %w : (!x, !w) -> !x"
  if (kind == "elementwise") return "arith." (i % 2 ? "addf" : "mulf") " %v" i ", %z : !x"
  if (i % 3 == 0) return norm(i)
  if (i % 3 == 1) return "kernel.gated_act %v" i ", %z activation(silu) : (!x, !x) -> !x"
  return "arith.addf %v" i ", %v" (i - 2) " : !x"
}
BEGIN {
  print "!x = tensor<" (rows ? rows : "?") "x512xbf16>\n!w = tensor<512x512xbf16>"
  if (kind == "functions") {
    for (i = 0; i < n; i++)
      print "func.func @f" i "(%v0: !x) -> !x {\n  %v1 = " norm(0) "\n  return %v1 : !x\n}"
    exit
  }
  print "func.func @f(%v0: !x, %z: !x, %w: !w) -> !x {"
  for (i = 0; i < n; i++) print "  %v" (i + 1) " = " op(i)
  print "  return %v" n " : !x\n}"
}
