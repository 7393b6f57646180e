kiln_library(KilnLayout Layout.cpp)
target_compile_options(KilnLayout PRIVATE -O2)
