// Three FP8 layers in place. From their arguments alone, no element of the result would have a bound.
!x = tensor<?x128xbf16>
!v = tensor<128xbf16>
#c = #kernel.layout<col_major>
!i = tensor<128x256xf8E4M3FN>
!o = tensor<256x128xf8E4M3FN>
!si = tensor<1x2xf32>
!so = tensor<2x1xf32>
func.func @model(%x0: !x,
   %n0: !v,
   %g0: !i {kernel.layout = #c}, %sg0: !si,
   %u0: !i {kernel.layout = #c}, %su0: !si,
   %d0: !o {kernel.layout = #c}, %sd0: !so,
   %n1: !v,
   %g1: !i {kernel.layout = #c}, %sg1: !si,
   %u1: !i {kernel.layout = #c}, %su1: !si,
   %d1: !o {kernel.layout = #c}, %sd1: !so,
   %n2: !v,
   %g2: !i {kernel.layout = #c}, %sg2: !si,
   %u2: !i {kernel.layout = #c}, %su2: !si,
   %d2: !o {kernel.layout = #c}, %sd2: !so) -> (!x {kernel.overwrites = "x0"}) {
  %h0 = kernel.rms_norm %x0, %n0 eps(1.0e-5) : (!x, !v) -> !x
  %m0 = kernel.gated_mlp %h0, %g0 scale(%sg0) block(128, 128), %u0 scale(%su0) block(128, 128), %d0 scale(%sd0) block(128, 128) activation(silu) activation_block(1, 128) : (!x, !i, !si, !i, !si, !o, !so) -> !x
  %x1 = arith.addf %x0, %m0 : !x
  %h1 = kernel.rms_norm %x1, %n1 eps(1.0e-5) : (!x, !v) -> !x
  %m1 = kernel.gated_mlp %h1, %g1 scale(%sg1) block(128, 128), %u1 scale(%su1) block(128, 128), %d1 scale(%sd1) block(128, 128) activation(silu) activation_block(1, 128) : (!x, !i, !si, !i, !si, !o, !so) -> !x
  %x2 = arith.addf %x1, %m1 : !x
  %h2 = kernel.rms_norm %x2, %n2 eps(1.0e-5) : (!x, !v) -> !x
  %m2 = kernel.gated_mlp %h2, %g2 scale(%sg2) block(128, 128), %u2 scale(%su2) block(128, 128), %d2 scale(%sd2) block(128, 128) activation(silu) activation_block(1, 128) : (!x, !i, !si, !i, !si, !o, !so) -> !x
  %x3 = arith.addf %x2, %m2 : !x
  return %x3 : !x
}
