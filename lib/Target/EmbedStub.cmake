# cmake -DOUTPUT=FILE.cpp -DABI=FILE -DSUPPORT=FILE,... -DARRANGING=FILE,... -P EmbedStub.cmake
file(READ ${ABI} abi)
function(join_files result files)
  string(REPLACE "," ";" files "${files}")
  foreach(part ${files})
    file(READ ${part} text)
    string(APPEND all "\n${text}")
  endforeach()
  set(${result} "${all}" PARENT_SCOPE)
endfunction()
join_files(support ${SUPPORT})
join_files(arranging ${ARRANGING})
file(WRITE ${OUTPUT} "#include \"StubText.h\"
const char *const kiln::target::kStubAbi = R\"stub(${abi})stub\";
const char *const kiln::target::kStubSupport = R\"stub(${support})stub\";
const char *const kiln::target::kStubArranging = R\"stub(${arranging})stub\";
")
