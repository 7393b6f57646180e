//===- KernelSchedules.td - Schedule attributes ----------*- tablegen -*-===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELSCHEDULES_TD
#define KILN_DIALECT_KERNEL_IR_KERNELSCHEDULES_TD

// `[outer, inner]`, and `[1, 1]` if left out.
def Kernel_PairParameter : AttrOrTypeParameter<"::std::pair<int64_t, int64_t>", ""> {
  let defaultValue = "(::std::pair<int64_t, int64_t>{1, 1})";
  let parser = [{ [&]() -> ::mlir::FailureOr<::std::pair<int64_t, int64_t>> {
    ::std::pair<int64_t, int64_t> pair;
    if ($_parser.parseLSquare() || $_parser.parseInteger(pair.first) ||
        $_parser.parseComma() || $_parser.parseInteger(pair.second) ||
        $_parser.parseRSquare())
      return ::mlir::failure();
    return pair;
  }() }];
  let printer = [{ $_printer << "[" << $_self.first << ", " << $_self.second << "]" }];
}

class Kernel_CountParameter<int value>
    : DefaultValuedParameter<"int64_t", !cast<string>(value)>;
def Kernel_FlagParameter : DefaultValuedParameter<"bool", "false">;

class Kernel_ScheduleAttr<string name, string mnemonic>
    : Kernel_Attr<name, mnemonic> {
  let assemblyFormat = "`<` struct(params) `>`";
}

def Kernel_TilingAttr : Kernel_ScheduleAttr<"Tiling", "tiling"> {
  let summary = "the schedule of a fusion without products";
  let description = [{
    `#kernel.tiling<vector = [1, 8], lanes = [1, 32], warps = [1, 4], repeat = [1, 5]>`.
    docs/schedules.md explains the fields.
  }];
  let parameters = (ins Kernel_PairParameter:$vector,
      Kernel_PairParameter:$lanes, Kernel_PairParameter:$warps,
      Kernel_PairParameter:$repeat, Kernel_PairParameter:$cluster,
      Kernel_CountParameter<1>:$band,
      Kernel_FlagParameter:$rows_first, Kernel_FlagParameter:$late_weights,
      Kernel_CountParameter<0>:$resident,
      Kernel_FlagParameter:$stream_loads, Kernel_FlagParameter:$stream_stores,
      Kernel_CountParameter<0>:$max_m);
}

def Kernel_PipelineAttr : Kernel_ScheduleAttr<"Pipeline", "pipeline"> {
  let summary = "the schedule of a fusion with products";
  let description = [{
    `#kernel.pipeline<tile = [128, 256], warpgroups = 2, stages = 4, multicast = [2, 1]>`.
    docs/schedules.md explains the fields.
  }];
  let parameters = (ins Kernel_PairParameter:$tile,
      Kernel_CountParameter<1>:$warpgroups, Kernel_FlagParameter:$swapped,
      Kernel_CountParameter<0>:$stages, Kernel_CountParameter<1>:$depth,
      Kernel_PairParameter:$multicast, Kernel_CountParameter<1>:$split,
      Kernel_FlagParameter:$split_tail, Kernel_CountParameter<0>:$band,
      Kernel_CountParameter<0>:$prefetch, Kernel_FlagParameter:$staged,
      Kernel_CountParameter<1>:$slices, Kernel_FlagParameter:$combines,
      Kernel_CountParameter<0>:$remainder,
      Kernel_FlagParameter:$stream_loads, Kernel_FlagParameter:$stream_stores,
      Kernel_CountParameter<0>:$max_m);
}

#endif // KILN_DIALECT_KERNEL_IR_KERNELSCHEDULES_TD
