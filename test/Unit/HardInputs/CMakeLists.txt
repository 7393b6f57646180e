kiln_unit_test(HardInputTests HardInputTest.cpp RoutersTest.cpp HEADERS core LINK KilnRunner)
