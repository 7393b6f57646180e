// A dependent launch may touch its predecessors' data only after its wait.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>

// DEFINE: %{run} = simulate-nvvm %t 'a=data(7) b=words(1) c=words(1) d=data(0) e=words(1)'

// RUN: %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(b,c,1,0) print(c)' | FileCheck %s --check-prefix=CLEAN
// CLEAN: 7
// Reading what the other only reads is fine, and so is anything in a plain launch.
// RUN: %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(a,c,0,0) copy<1,1,0>(c,b,0,0)'
// RUN: not %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(b,c,0,0)' 2>&1 | FileCheck %s --check-prefix=READ
// RUN: not %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(d,a,0,0)' 2>&1 | FileCheck %s --check-prefix=WAR
// RUN: not %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(d,b,0,0)' 2>&1 | FileCheck %s --check-prefix=WAW
// The third kernel overlaps with the first if the second signals before it waits.
// RUN: %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(d,c,1,0) +copy<1,1,0>(b,e,0,0)'
// RUN: not %{run} 'copy<1,1,0>(a,b,0,1) +copy<1,1,0>(d,c,1,1) +copy<1,1,0>(b,e,0,0)' 2>&1 | FileCheck %s --check-prefix=READ
llvm.func @copy(%from: !G, %to: !G, %wait: i1, %signalFirst: i1) attributes {nvvm.kernel} {
  scf.if %signalFirst {
    nvvm.griddepcontrol launch_dependents
  }
  scf.if %wait {
    nvvm.griddepcontrol wait
  }
  nvvm.griddepcontrol launch_dependents
  // READ: dependent-launch.mlir:[[@LINE+1]]:8: error: race with the previous kernel in kernel 'copy', {{.*}} may still be running writes; no griddepcontrol.wait
  %v = llvm.load %from : !G -> i32
  // WAR: dependent-launch.mlir:[[@LINE+2]]:3: error: race with the previous kernel {{.*}} may still be running reads
  // WAW: dependent-launch.mlir:[[@LINE+1]]:3: error: race with the previous kernel {{.*}} may still be running writes
  llvm.store %v, %to : i32, !G
  llvm.return
}

// RUN: %{run} 'copy<1,1,0>(a,b,0,1) +invariant<1,1,0>(a,c)'
// RUN: not %{run} 'copy<1,1,0>(a,b,0,1) +invariant<1,1,0>(b,c)' 2>&1 | FileCheck %s --check-prefix=INVARIANT
llvm.func @invariant(%from: !G, %to: !G) attributes {nvvm.kernel} {
  nvvm.griddepcontrol wait
  // INVARIANT: dependent-launch.mlir:[[@LINE+1]]:8: error: race with the previous kernel {{.*}} an invariant load may move
  %v = llvm.load %from invariant : !G -> i32
  llvm.store %v, %to : i32, !G
  llvm.return
}
