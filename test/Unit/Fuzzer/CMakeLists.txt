kiln_unit_test(FuzzerTests TrialTest.cpp HEADERS kernel LINK KilnFuzzer)
