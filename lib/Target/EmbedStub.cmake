# cmake -DOUTPUT=FILE.cpp -DABI=FILE -DSUPPORT=FILE,... -P EmbedStub.cmake
file(READ ${ABI} abi)
string(REPLACE "," ";" SUPPORT "${SUPPORT}")
foreach(part ${SUPPORT})
  file(READ ${part} text)
  string(APPEND support "\n${text}")
endforeach()
file(WRITE ${OUTPUT} "#include \"StubText.h\"
const char *const kiln::target::kStubAbi = R\"stub(${abi})stub\";
const char *const kiln::target::kStubSupport = R\"stub(${support})stub\";
")
