# Turns mlir-tblgen's page on all ops (INPUT) into the manual of those that users write (OUTPUT).
# The tables of C++ traits and operand names are dropped; each description says what matters of them.
file(READ ${INPUT} rest)
set(index "")
set(sections "")
while(rest MATCHES "### `kernel\\.([a-z_]+)`[^\n]*\n\n_([^\n]*)_\n")
  set(name ${CMAKE_MATCH_1})
  set(summary "${CMAKE_MATCH_2}")
  string(FIND "${rest}" "${CMAKE_MATCH_0}" start)
  string(LENGTH "${CMAKE_MATCH_0}" length)
  math(EXPR start "${start} + ${length}")
  string(SUBSTRING "${rest}" ${start} -1 rest)
  string(FIND "${rest}" "\n### " end)
  string(SUBSTRING "${rest}" 0 ${end} section)
  if(section MATCHES "Kernel_ProgramOpTrait")
    string(FIND "${section}" "\nTraits: " end)
    string(SUBSTRING "${section}" 0 ${end} section)
    string(APPEND index "| [`${name}`](#${name}) | ${summary} |\n")
    string(APPEND sections "\n## ${name}\n\n${summary}.\n${section}")
  endif()
endwhile()

file(WRITE ${OUTPUT} "\
<!-- Generated from KernelOps.td by the target kiln-update-op-reference. -->
# Op reference

Every op computes in f32 and rounds once, to its result's type, unless an option adds a rounding. \"Float\" means bf16,
f16 or f32, and \"FP8\" means f8E4M3FN or f8E5M2. A tensor's last dimension holds its columns, and all others fold into
its rows. Options come in any order, and every op ends in a function type. [Programs](dialect.md) has the rest.

| Op | What it does |
|---|---|
${index}${sections}")
