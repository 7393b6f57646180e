kiln_unit_test(HardInputTests HardInputTest.cpp HEADERS core LINK KilnRunner)
