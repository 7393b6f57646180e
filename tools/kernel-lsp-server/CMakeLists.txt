kiln_executable(kernel-lsp-server main.cpp HEADERS core LINK KilnPipelines)
