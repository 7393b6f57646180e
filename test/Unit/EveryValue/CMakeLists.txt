kiln_unit_test(EveryValueTests EveryValueTest.cpp HEADERS core LINK KilnRunner)
