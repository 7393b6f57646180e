// The bits that the card gives where the host would give others, and the ops
// that are refused. The unit tests check every rounding.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>

// Of a and b: a - b, maximum, maxnum, both as bf16, both as f16, both as e4m3 and
// as e5m2 (b in the high byte), the e4m3 pair as f16, and max.NaN.xorsign.abs.
// RUN: simulate-nvvm %t 'y=words(8)' \
// RUN:   'floats<1,1,0>(y,0x7f800000,0x7f800000) hex(y)' \
// RUN:   'floats<1,1,0>(y,0xffc00001,0x3f800000) hex(y)' \
// RUN:   'floats<1,1,0>(y,0x80000000,0) hex(y)' \
// RUN:   'floats<1,1,0>(y,0xc4800000,0x3f880000) hex(y)' | FileCheck %s --check-prefix=FLOATS
// FLOATS:      7fffffff 7f800000 7f800000 7f807f80 7c007c00 7b7b7e7e 5f005f00 7f807f80
// FLOATS-NEXT: 7fffffff 7fffffff 3f800000 3f807fff 3c007fff 3c7f387f 3c007fff 7fff7fff
// FLOATS-NEXT: 80000000 00000000 00000000 00008000 00008000 00800080 00008000 80008000
// FLOATS-NEXT: c4802200 3f880000 3f880000 3f88c480 3c40e400 3ce438fe 3c00df00 c480c480
llvm.func @floats(%y: !G, %a: f32, %b: f32) attributes {nvvm.kernel} {
  %difference = arith.subf %a, %b : f32
  %maximum = arith.maximumf %a, %b : f32
  %maxnum = arith.maxnumf %a, %b : f32
  %pair = vector.from_elements %a, %b : vector<2xf32>
  %bf16 = arith.truncf %pair : vector<2xf32> to vector<2xbf16>
  %f16 = arith.truncf %pair : vector<2xf32> to vector<2xf16>
  %e4m3 = nvvm.convert.f32x2.to.f8x2 %b, %a {rnd = #nvvm.fp_rnd_mode<rn>, sat = #nvvm.sat_mode<satfinite>} : vector<2xi8> (f8E4M3FN)
  %e5m2 = nvvm.convert.f32x2.to.f8x2 %b, %a {rnd = #nvvm.fp_rnd_mode<rn>, sat = #nvvm.sat_mode<satfinite>} : vector<2xi8> (f8E5M2)
  %codes = llvm.shufflevector %e4m3, %e5m2 [0, 1, 2, 3] : vector<2xi8>
  %back = nvvm.convert.f8x2.to.f16x2 %e4m3 : vector<2xi8> (f8E4M3FN) -> vector<2xf16>
  %swapped = llvm.shufflevector %bf16, %bf16 [1, 0] : vector<2xbf16>
  %magnitude = llvm.call_intrinsic "llvm.nvvm.fmax.nan.xorsign.abs.bf16x2"(%bf16, %swapped) : (vector<2xbf16>, vector<2xbf16>) -> vector<2xbf16>
  %w3 = llvm.bitcast %bf16 : vector<2xbf16> to f32
  %w4 = llvm.bitcast %f16 : vector<2xf16> to f32
  %w5 = llvm.bitcast %codes : vector<4xi8> to f32
  %w6 = llvm.bitcast %back : vector<2xf16> to f32
  %w7 = llvm.bitcast %magnitude : vector<2xbf16> to f32
  %row = vector.from_elements %difference, %maximum, %maxnum, %w3, %w4, %w5, %w6, %w7 : vector<8xf32>
  llvm.store %row, %y : vector<8xf32>, !G
  llvm.return
}

// 2^-130 is subnormal, so .ftz flushes it; libdevice keeps it. In prmt, a
// selector's top bit spreads the sign of its byte.
// RUN: simulate-nvvm %t 'y=words(4) calls<1,1,0>(y,0xc3020000,0x9410,1) hex(y)' | FileCheck %s --check-prefix=CALLS
// CALLS: 00000000 00080000 ff019410 00009410
// RUN: not simulate-nvvm %t 'y=words(4) calls<1,1,0>(y,0,0,0)' 2>&1 | FileCheck %s --check-prefix=ZERO
llvm.func @__nv_exp2f(f32) -> f32
llvm.func @calls(%y: !G, %x: f32, %selector: i32, %divisor: i32) attributes {nvvm.kernel} {
  %flushed = llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz.f32"(%x) : (f32) -> f32
  %kept = llvm.call @__nv_exp2f(%x) : (f32) -> f32
  %bytes = nvvm.prmt #nvvm.permute_mode<default> %selector, %selector, %divisor : i32
  // ZERO: arithmetic.mlir:[[@LINE+1]]:15: error: illegal instruction {{.*}} divides by zero
  %quotient = arith.divui %selector, %divisor : i32
  %w0 = llvm.bitcast %flushed : f32 to i32
  %w1 = llvm.bitcast %kept : f32 to i32
  %row = vector.from_elements %w0, %w1, %bytes, %quotient : vector<4xi32>
  llvm.store %row, %y : vector<4xi32>, !G
  llvm.return
}

// RUN: simulate-nvvm %t 'y=words(1) normal<1,1,0>(y,0x00800000) print(y) normal<1,1,0>(y,0x007fffff) print(y)' \
// RUN:   | FileCheck %s --check-prefix=NORMAL
// NORMAL:      1
// NORMAL-NEXT: 0
llvm.func @normal(%y: !G, %x: f32) attributes {nvvm.kernel} {
  %is = "llvm.intr.is.fpclass"(%x) <{bit = 264 : i32}> : (f32) -> i1
  %word = arith.extui %is : i1 to i32
  llvm.store %word, %y : i32, !G
  llvm.return
}

// RUN: not simulate-nvvm %t --target=sm_80 'floats<1,1,0>(0,0,0)' 2>&1 | FileCheck %s --check-prefix=FP8
// FP8: error: the simulator cannot run 'nvvm.convert.f32x2.to.f8x2': sm_80 has no FP8

// RUN: not simulate-nvvm %t 'op<1,1,0>()' 2>&1 | FileCheck %s --check-prefix=OP
llvm.func @op() attributes {nvvm.kernel} {
  // OP: arithmetic.mlir:[[@LINE+1]]:3: error: the simulator cannot run 'nvvm.breakpoint'
  nvvm.breakpoint
  llvm.return
}

// RUN: not simulate-nvvm %t 'assembly<1,1,0>()' 2>&1 | FileCheck %s --check-prefix=ASSEMBLY
llvm.func @assembly() attributes {nvvm.kernel} {
  // ASSEMBLY: arithmetic.mlir:[[@LINE+1]]:3: error: {{.*}} does not know the instruction 'trap;'
  llvm.inline_asm has_side_effects "trap;", "" : () -> ()
  llvm.return
}

// RUN: not simulate-nvvm %t 'intrinsic<1,1,0>(0)' 2>&1 | FileCheck %s --check-prefix=INTRINSIC
llvm.func @intrinsic(%x: f32) attributes {nvvm.kernel} {
  // INTRINSIC: arithmetic.mlir:[[@LINE+1]]:8: error: {{.*}} does not know the intrinsic 'llvm.nvvm.rcp.rz.f'
  %r = llvm.call_intrinsic "llvm.nvvm.rcp.rz.f"(%x) : (f32) -> f32
  llvm.return
}
