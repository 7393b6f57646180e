kiln_tablegen(KilnConversionGen kiln/Conversion/Passes.td
  Passes.h.inc "-gen-pass-decls -name DeviceConversion")

add_subdirectory(KernelToTile)
add_subdirectory(LaunchToEmitC)
add_subdirectory(TileToNVVM)
