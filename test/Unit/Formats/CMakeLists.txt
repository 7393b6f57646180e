kiln_unit_test(FormatTests FormatTest.cpp HEADERS kernel LINK KilnRunner)
