kiln_library(KilnImported Imported.cpp HEADERS core LINK KilnFrontend KilnImporter KilnReference)
