add_subdirectory(Driver)
add_subdirectory(Machine)
add_subdirectory(Translate)

kiln_library(KilnSimulatorLoader StandInDriver.cpp
  LINK ${CMAKE_DL_LIBS}
  DEPENDS KilnStandInDriver)
target_compile_definitions(KilnSimulatorLoader PRIVATE
  KILN_BUILT_STAND_IN="$<TARGET_FILE:KilnStandInDriver>")
