BEGIN {
  print "!x = tensor<1xf32>"
  for (i = 0; i <= 40; i++) {
    step = i < 40 ? "call @f" i + 1 "(%s) : (!x) -> !x" : "math.exp %s : !x"
    print "func.func " (i ? "private " : "") "@f" i "(%x: !x) -> !x {"
    printf "  %%y = " step "\n  %%z = " step "\n", "%x", "%y"
    print "  return %z : !x\n}"
  }
}
