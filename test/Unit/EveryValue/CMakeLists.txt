kiln_unit_test(EveryValueTests EveryValueTest.cpp HEADERS kernel LINK KilnRunner)
