kiln_unit_test(HardInputTests DecodedWeightsTest.cpp ExpertsTest.cpp HardInputTest.cpp LayersTest.cpp RoutersTest.cpp HEADERS kernel LINK KilnRunner)
