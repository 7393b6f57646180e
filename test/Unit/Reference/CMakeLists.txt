kiln_unit_test(ReferenceTests ReferenceTest.cpp HEADERS core LINK KilnFrontend KilnReference)
