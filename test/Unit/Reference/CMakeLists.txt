kiln_unit_test(ReferenceTests ReferenceTest.cpp HEADERS kernel LINK KilnFrontend KilnReference)
