add_subdirectory(Kernel/IR)
add_subdirectory(Launch)
