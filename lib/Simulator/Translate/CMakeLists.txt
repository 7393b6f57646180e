kiln_library(KilnSimulator
  Module.cpp
  TranslateAtomics.cpp
  TranslateLLVM.cpp
  TranslateNVVM.cpp
  Translator.cpp
  HEADERS lowering
  LINK KilnHardware KilnSimulatorMachine)
