// RUN: rm -rf %t && kernel-compile %s --target sm_90a --emit=ptx --strict -o %t
// RUN: FileCheck %s --check-prefix=PLAIN < %t/ptx.sm_90a.kiln_plain.ptx
// RUN: FileCheck %s --check-prefix=LIBRARY --implicit-check-not=.ftz --implicit-check-not=__nv_ \
// RUN:   < %t/ptx.sm_90a.kiln_library.ptx
// RUN: sh %S/Inputs/refuses.sh env KILN_LIBDEVICE=%t/absent.bc kernel-compile %s --target sm_90a -o %t \
// RUN:   | FileCheck %s --check-prefix=MISSING --implicit-check-not=error:

gpu.module @kernels {
  llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>
  llvm.func @__nv_sqrtf(f32) -> f32

  // A product and a sum round separately unless they are marked.
  // PLAIN: .version 8.8
  // PLAIN: .extern .shared .align 1024 .b8 smem[];
  // PLAIN: mul.rn.f32
  // PLAIN: add.rn.f32
  // PLAIN: mbarrier.try_wait.parity
  llvm.func @plain(%p: !llvm.ptr<1>, %n: i32) attributes {nvvm.kernel, nvvm.maxntid = array<i32: 32, 1, 1>} {
    %x = llvm.load %p : !llvm.ptr<1> -> f32
    %square = llvm.fmul %x, %x : f32
    %sum = llvm.fadd %square, %x : f32
    llvm.store %sum, %p : f32, !llvm.ptr<1>
    %barrier = llvm.mlir.addressof @smem : !llvm.ptr<3>
    nvvm.mbarrier.try_wait.parity %barrier, %n, %n : !llvm.ptr<3>, i32, i32
    llvm.return
  }

  // LIBRARY-NOT: smem
  // LIBRARY: sqrt.rn.f32
  // MISSING: ptx.mlir:[[@LINE+1]]:3: error: the kernel needs __nv_sqrtf from libdevice, but '{{.*}}absent.bc' cannot be read
  llvm.func @library(%p: !llvm.ptr<1>) attributes {nvvm.kernel, nvvm.maxntid = array<i32: 32, 1, 1>} {
    %x = llvm.load %p : !llvm.ptr<1> -> f32
    %root = llvm.call @__nv_sqrtf(%x) : (f32) -> f32
    llvm.store %root, %p : f32, !llvm.ptr<1>
    llvm.return
  }
}

launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
}
