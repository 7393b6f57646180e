# KilnRuntime needs LLVM's Support library and leaves the choice of it to the program:
# KilnMLIR brings the shared one, and KilnStandalone a static one, for machines without LLVM.
kiln_library(KilnRuntime
  Arranging.cpp Bundle.cpp Case.cpp Device.cpp Isolation.cpp Json.cpp Manifest.cpp Packing.cpp Routing.cpp
  Run.cpp Safetensors.cpp Support.cpp Tensor.cpp Timing.cpp Watcher.cpp Workload.cpp
  LINK KilnSupport ${CMAKE_DL_LIBS})
# These loop over every element of large tensors, or every byte of large files, also in a debug build.
set_source_files_properties(Arranging.cpp Case.cpp Json.cpp Packing.cpp Routing.cpp Tensor.cpp PROPERTIES COMPILE_OPTIONS -O2)

# The archives themselves: the LLVMSupport target would add z3, zlib and zstd, which we never call.
add_library(KilnStandalone INTERFACE)
target_link_libraries(KilnStandalone INTERFACE
  $<TARGET_FILE:LLVMSupport> $<TARGET_FILE:LLVMDemangle> -pthread)
target_link_options(KilnStandalone INTERFACE -Wl,--gc-sections -static-libstdc++ -static-libgcc)
