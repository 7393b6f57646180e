kiln_unit_test(HardInputTests ExpertsTest.cpp HardInputTest.cpp RoutersTest.cpp HEADERS core LINK KilnRunner)
