kiln_unit_test(FuzzerTests TrialTest.cpp HEADERS core LINK KilnFuzzer)
