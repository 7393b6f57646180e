kiln_unit_test(ScheduleTests ScheduleTest.cpp StageTest.cpp LINK KilnSchedule)
