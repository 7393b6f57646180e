kiln_unit_test(LayoutTests LayoutTest.cpp LINK KilnLayout)
