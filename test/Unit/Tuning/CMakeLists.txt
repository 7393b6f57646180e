kiln_unit_test(TuningTests TuningTest.cpp LINK KilnTunerMeasure)
