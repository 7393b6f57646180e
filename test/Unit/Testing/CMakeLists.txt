kiln_unit_test(TestingTests TrialTest.cpp HEADERS core LINK KilnTesting)
