# Like KilnRuntime, it leaves the choice of LLVM's Support library to the program.
kiln_library(KilnImporter
  Binder.cpp Bindings.cpp Blocks.cpp Casts.cpp Checkpoint.cpp Entries.cpp Families.cpp Formats.cpp
  Function.cpp Import.cpp Loader.cpp Matcher.cpp Model.cpp Rope.cpp Settings.cpp WeightsFile.cpp
  LINK KilnRuntime)
# It loops over every element of a checkpoint, also in a debug build.
set_source_files_properties(Loader.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(Matcher.cpp PROPERTIES COMPILE_OPTIONS -fexceptions)
