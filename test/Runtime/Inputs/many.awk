# Prints JSON of n small objects:   awk -v kind=header|index|manifest|tuning -v n=1000 -f many.awk
function repeat(format) { for (i = 0; i < n; i++) printf (i ? "," : "") format, i }
BEGIN {
  if (kind == "header") {
    printf "{"; repeat("\"%d\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[0,0]}"); printf "}"
  } else if (kind == "index") {
    printf "{\"metadata\":["; repeat("{\"a\":%d}"); printf "],\"weight_map\":{"; repeat("\"%d\":\"s\""); printf "}}"
  } else if (kind == "manifest") {
    printf "{\"version\":1,\"unload_symbol\":\"\",\"last_error_symbol\":\"\",\"entries\":[{\"name\":\"f\",\"launches\":1,"
    printf "\"packed_symbol\":\"\",\"workspace_size_symbol\":\"\",\"dynamic\":true,\"results\":[],\"arguments\":["
    repeat("{\"name\":\"%d\",\"type\":\"f32\",\"shape\":[1],\"layout\":\"row_major\"}"); printf "]}]}"
  } else {
    printf "{\"version\":1,\"tunings\":[{\"fusion\":\"0\",\"target\":\"sm_90a\",\"entry\":\"f\",\"variants\":["
    repeat("{\"max_m\":1%06d,\"schedule\":\"#kernel.tiling<>\"}"); printf ",{\"schedule\":\"#kernel.tiling<>\"}]}]}"
  }
}
