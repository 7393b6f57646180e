kiln_unit_test(ScheduleTests RemainderTest.cpp ScheduleTest.cpp StageTest.cpp LINK KilnSchedule)
