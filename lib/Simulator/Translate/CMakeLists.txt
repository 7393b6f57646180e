kiln_library(KilnSimulator
  Module.cpp
  TranslateLLVM.cpp
  TranslateNVVM.cpp
  Translator.cpp
  HEADERS gpu
  LINK KilnHardware KilnSimulatorMachine)
