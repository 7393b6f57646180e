kiln_executable(kernel-lsp-server main.cpp HEADERS kernel LINK KilnPipelines)
