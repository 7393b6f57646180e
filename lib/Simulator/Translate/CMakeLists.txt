kiln_library(KilnSimulator
  Module.cpp
  TranslateAtomics.cpp
  TranslateLLVM.cpp
  TranslateNVVM.cpp
  Translator.cpp
  HEADERS gpu
  LINK KilnHardware KilnSimulatorMachine)
