kiln_unit_test(FormatTests FormatTest.cpp HEADERS core LINK KilnRunner)
