kiln_unit_test(ScheduleTests ScheduleTest.cpp LINK KilnSchedule)
