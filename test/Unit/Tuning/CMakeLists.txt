kiln_unit_test(TuningTests TuningTest.cpp LINK KilnTunerMeasure)

# The reader is compiled again, because coverage needs it instrumented.
if(TARGET KilnRuntimeForFuzzing)
  kiln_executable(FuzzTuningFile FuzzTuningFile.cpp ${PROJECT_SOURCE_DIR}/lib/TuningFile/TuningFile.cpp
    LINK KilnRuntimeForFuzzing)
  set_target_properties(FuzzTuningFile PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
  add_test(NAME FuzzTuningFile COMMAND FuzzTuningFile -seed=1 -runs=10000 -verbosity=0
    -seed_inputs=${CMAKE_CURRENT_SOURCE_DIR}/Inputs/tuning.json)
endif()
