kiln_library(KilnLayout Exchange.cpp Layout.cpp)
target_compile_options(KilnLayout PRIVATE -O2)
