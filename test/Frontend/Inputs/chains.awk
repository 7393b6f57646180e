# Prints a function with a chain of about n ops that take no launch of their own:
#   awk -v kind=transposes|moves|scalars|taps -v n=1000 -f chains.awk
# For any n that 4 divides, the first three compute the same.
function link(text) { print "  %v" ++last " = " text }
function transpose(from, to) { link("kernel.transpose %v" last " : (" from ") -> " to) }
BEGIN {
  last = 0
  print "!x = tensor<?x8xf32>\n!t = tensor<8x?xf32>\n!row = tensor<1x8xf32>\n!column = tensor<8x1xf32>\n!flat = tensor<8xf32>"
  print "func.func @f(%x: !x, %square: tensor<8x8xf32>, %row: !row) -> !x {"
  if (kind == "transposes") {
    # An odd number, which must not cancel.
    print "  %v0 = kernel.transpose %square : (tensor<8x8xf32>) -> tensor<8x8xf32>"
    while (last < n) transpose("tensor<8x8xf32>", "tensor<8x8xf32>")
    link("kernel.sum_rows %v" last " : (tensor<8x8xf32>) -> !flat")
    link("kernel.broadcast %v" last " : (!flat) -> !x")
  } else if (kind == "moves") {
    print "  %v0 = kernel.broadcast %row : (!row) -> !flat"
    while (last < n) {
      link("kernel.broadcast %v" last " : (!flat) -> !row")
      transpose("!row", "!column"); transpose("!column", "!row")
      link("kernel.broadcast %v" last " : (!row) -> !flat")
    }
    link("kernel.broadcast %v" last " : (!flat) -> !x")
  } else if (kind == "scalars") {
    print "  %v0 = arith.constant 0.3 : f32"
    while (last < n) {
      link("arith.negf %v" last " : f32")
      link("arith.cmpf olt, %v" last ", %v0 : f32")
      link("arith.select %v" last ", %v" (last - 1) ", %v0 : f32")
      link("math.absf %v" last " : f32")
    }
    link("kernel.broadcast %v" last " : (f32) -> !x")
  } else {
    # Each pair of transposes has a reader.
    print "  %v0 = arith.negf %x : !x\n  %sum0 = arith.negf %x : !x"
    while (last < n / 1.5) {
      transpose("!x", "!t"); transpose("!t", "!x")
      print "  %sum" last " = arith.addf %sum" (last - 2) ", %v" last " : !x"
    }
    link("arith.negf %sum" last " : !x")
  }
  print "  %y = arith.mulf %x, %v" last " : !x\n  return %y : !x\n}"
}
