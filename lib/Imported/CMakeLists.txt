kiln_library(KilnImported Imported.cpp HEADERS kernel LINK KilnFrontend KilnImporter KilnReference)
