// The rows beyond the last whole tiles go to blocks of their own: a few, more than a tile of them, all, and none.
// RUN: kernel-run %s --backend sim --random --rows 261 --sms 8 --check --in-place
// RUN: kernel-run %s --entry residual --backend sim --random --rows 500 --sms 2 --check
// RUN: kernel-run %s --entry residual --backend sim --random --rows 40 --sms 8 --check
// RUN: kernel-run %s --entry residual --backend sim --random --rows 256 --sms 8 --check

#col = #kernel.layout<col_major>
!a = tensor<?x512xf8E4M3FN>
!sa = tensor<?x4xf32>
!b = tensor<512x384xf8E4M3FN>
!sb = tensor<4x3xf32>
!h = tensor<?x384xbf16>
!hq = tensor<?x384xf8E4M3FN>
!hs = tensor<?x3xf32>
!x = tensor<?x256xbf16>
!w = tensor<256x328xbf16>
!y = tensor<?x328xbf16>

// The remainder's clusters share rows where the others share weights, so its last one has a block without columns.
func.func @gated(%a: !a, %sa: !sa {kernel.layout = #kernel.layout<col_major, pad = 4>},
                 %g: !b {kernel.layout = #col}, %sg: !sb {kernel.layout = #col},
                 %u: !b {kernel.layout = #col}, %su: !sb {kernel.layout = #col}) -> (!hq, !hs) {
  %gate = kernel.scaled_matmul %a scale(%sa) block(1, 128), %g scale(%sg) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2, multicast = [2, 1], split_tail = true,
                                          remainder = 16>} : (!a, !sa, !b, !sb) -> !h
  %up = kernel.scaled_matmul %a scale(%sa) block(1, 128), %u scale(%su) block(128, 128) : (!a, !sa, !b, !sb) -> !h
  %h = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  %q, %s = kernel.quantize %h block(1, 128) : (!h) -> (!hq, !hs)
  return %q, %s : !hq, !hs
}

// Whole tiles leave through TMA, and the remainder's by ordinary stores.
func.func @residual(%x: !x, %w: !w, %r: !y) -> (!y {kernel.overwrites = "r"}) {
  %p = kernel.matmul %x, %w
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2, multicast = [2, 1], staged = true,
                                          remainder = 48>} : (!x, !w) -> !y
  %y = arith.addf %p, %r : !y
  return %y : !y
}

// Both parts cut K alike.
func.func @invariant(%x: !x, %w: !w) -> tensor<?x328xf32> attributes {kernel.batch_invariant} {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64], split = 2, remainder = 24>}
      : (!x, !w) -> tensor<?x328xf32>
  return %y : tensor<?x328xf32>
}
