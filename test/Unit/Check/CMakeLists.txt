kiln_unit_test(CheckTests CheckTest.cpp HEADERS kernel LINK KilnRunner)
target_compile_definitions(CheckTests PRIVATE KILN_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
