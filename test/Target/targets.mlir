// Every target assembles, and the simulator runs one of each kind.

// DEFINE: %{compile} = kernel-compile %s --strict -o %t --target
// RUN: rm -rf %t
// RUN: %{compile} sm_80,sm_86,sm_87,sm_89,sm_90,sm_90a,sm_100,sm_100f,sm_100a,sm_103,sm_103f,sm_103a
// RUN: %{compile} sm_120,sm_120f,sm_120a,sm_121,sm_121f,sm_121a

// These need CUDA 13.
// RUN: %{compile} sm_88,sm_110,sm_110f,sm_110a 2> %t/log || grep 'needs the ptxas of CUDA 13' %t/log

// RUN: sh -ec 'for gpu in sm_87 sm_88 sm_103a sm_110 sm_121f; do kernel-run %s --backend sim --target $gpu --random --check; done'

!x = tensor<16x64xbf16>
func.func @square(%x: !x, %w: tensor<64x64xbf16>) -> !x {
  %y = kernel.matmul %x, %w : (!x, tensor<64x64xbf16>) -> !x
  return %y : !x
}
