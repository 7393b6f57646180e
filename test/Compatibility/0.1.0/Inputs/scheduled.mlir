module attributes {kernel.version = 1 : i64} {
  func.func @norm_quant(%arg0: tensor<?x128xbf16> {kernel.name = "x"}, %arg1: tensor<?x128xbf16> {kernel.name = "residual"}, %arg2: tensor<128xbf16> {kernel.name = "norm.weight"}) -> (tensor<?x128xbf16> {kernel.name = "sum", kernel.overwrites = "residual"}, tensor<?x128xf8E4M3FN> {kernel.name = "q"}, tensor<?x1xf32> {kernel.layout = #kernel.layout<col_major, pad = 4>, kernel.name = "scales"}) attributes {kernel.max_launches = 1 : i64} {
    %0:3 = kernel.fusion(%arg0, %arg1, %arg2) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<col_major, pad = 4>], modelled = 0 : i64, schedules = [#kernel.tiling<vector = [1, 8], lanes = [2, 16], max_m = 256>, #kernel.tiling<vector = [1, 8], lanes = [2, 16], warps = [4, 1]>]} {
    ^bb0(%arg3: tensor<?x128xbf16>, %arg4: tensor<?x128xbf16>, %arg5: tensor<128xbf16>):
      %1 = arith.addf %arg3, %arg4 : tensor<?x128xbf16>
      %output = kernel.rms_norm %1, %arg5 eps(1.0e-6) offset(1.0) : (tensor<?x128xbf16>, tensor<128xbf16>) -> tensor<?x128xbf16>
      %output_0, %scales = kernel.quantize %output block(1, 128) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
      kernel.yield %1, %output_0, %scales : tensor<?x128xbf16>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>
    } : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<128xbf16>) -> (tensor<?x128xbf16>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
    return %0#0, %0#1, %0#2 : tensor<?x128xbf16>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>
  }
  func.func @head_norm(%arg0: tensor<?x128xbf16> {kernel.layout = #kernel.layout<row_major, strided>, kernel.name = "x"}, %arg1: tensor<32xbf16> {kernel.name = "w"}, %arg2: tensor<32xf32> {kernel.name = "b"}) -> (tensor<?x128xbf16> {kernel.layout = #kernel.layout<row_major, strided>, kernel.overwrites = "x"}, tensor<?x4xf32>) {
    %0:2 = kernel.fusion(%arg0, %arg1, %arg2) attributes {layouts = [#kernel.layout<row_major, strided>, #kernel.layout<row_major>], modelled = 1 : i64, schedules = [#kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [1, 2], max_m = 256>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [2, 2], max_m = 1024>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [4, 2]>]} {
    ^bb0(%arg3: tensor<?x128xbf16>, %arg4: tensor<32xbf16>, %arg5: tensor<32xf32>):
      %output, %rstd = kernel.rms_norm %arg3, %arg4 bias(%arg5) eps(1.0e-5) group(32) round_before_weight : (tensor<?x128xbf16>, tensor<32xbf16>, tensor<32xf32>) -> (tensor<?x128xbf16>, tensor<?x4xf32>)
      kernel.yield %output, %rstd : tensor<?x128xbf16>, tensor<?x4xf32>
    } : (tensor<?x128xbf16>, tensor<32xbf16>, tensor<32xf32>) -> (tensor<?x128xbf16>, tensor<?x4xf32>)
    return %0#0, %0#1 : tensor<?x128xbf16>, tensor<?x4xf32>
  }
  func.func @layer_norm(%arg0: tensor<?x128xf16> {kernel.name = "x"}, %arg1: tensor<128xf32> {kernel.name = "w"}, %arg2: tensor<128xf32> {kernel.name = "b"}, %arg3: tensor<1x1xf32> {kernel.name = "scale"}) -> (tensor<?x128xf8E4M3FN>, tensor<?x128xf8E5M2>, tensor<?xf32>, tensor<?xf32>) {
    %0:4 = kernel.fusion(%arg0, %arg1, %arg2, %arg3) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 2 : i64, schedules = [#kernel.tiling<vector = [1, 16], lanes = [4, 8], max_m = 256>, #kernel.tiling<vector = [1, 16], lanes = [4, 8], warps = [2, 1], max_m = 65536>, #kernel.tiling<vector = [1, 16], lanes = [4, 8], repeat = [2, 1]>]} {
    ^bb0(%arg4: tensor<?x128xf16>, %arg5: tensor<128xf32>, %arg6: tensor<128xf32>, %arg7: tensor<1x1xf32>):
      %output, %mean, %rstd = kernel.layer_norm %arg4, %arg5 bias(%arg6) eps(1.0e-5) : (tensor<?x128xf16>, tensor<128xf32>, tensor<128xf32>) -> (tensor<?x128xf16>, tensor<?xf32>, tensor<?xf32>)
      %1 = kernel.quantize_static %output, %arg7 : (tensor<?x128xf16>, tensor<1x1xf32>) -> tensor<?x128xf8E4M3FN>
      %2 = kernel.quantize_static %output, %arg7 formula(reciprocal) : (tensor<?x128xf16>, tensor<1x1xf32>) -> tensor<?x128xf8E5M2>
      kernel.yield %mean, %rstd, %1, %2 : tensor<?xf32>, tensor<?xf32>, tensor<?x128xf8E4M3FN>, tensor<?x128xf8E5M2>
    } : (tensor<?x128xf16>, tensor<128xf32>, tensor<128xf32>, tensor<1x1xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?x128xf8E4M3FN>, tensor<?x128xf8E5M2>)
    return %0#2, %0#3, %0#0, %0#1 : tensor<?x128xf8E4M3FN>, tensor<?x128xf8E5M2>, tensor<?xf32>, tensor<?xf32>
  }
  func.func @plain_norms(%arg0: tensor<2x?x128xbf16> {kernel.name = "x"}) -> (tensor<2x?x128xbf16>, tensor<2x?x128xbf16>) {
    %0:2 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 3 : i64, schedules = [#kernel.tiling<vector = [1, 8], lanes = [2, 16], warps = [2, 1], max_m = 256>, #kernel.tiling<vector = [1, 8], lanes = [2, 16], warps = [4, 1]>]} {
    ^bb0(%arg1: tensor<2x?x128xbf16>):
      %output = kernel.rms_norm %arg1 eps(0.0) : (tensor<2x?x128xbf16>) -> tensor<2x?x128xbf16>
      %output_0 = kernel.layer_norm %arg1 eps(1.0e-5) : (tensor<2x?x128xbf16>) -> tensor<2x?x128xbf16>
      kernel.yield %output, %output_0 : tensor<2x?x128xbf16>, tensor<2x?x128xbf16>
    } : (tensor<2x?x128xbf16>) -> (tensor<2x?x128xbf16>, tensor<2x?x128xbf16>)
    return %0#0, %0#1 : tensor<2x?x128xbf16>, tensor<2x?x128xbf16>
  }
  func.func @rms_norm_backward(%arg0: tensor<?x128xbf16> {kernel.name = "dy"}, %arg1: tensor<?x128xbf16> {kernel.name = "x"}, %arg2: tensor<128xbf16> {kernel.name = "w"}, %arg3: tensor<?xf32> {kernel.name = "rstd"}) -> (tensor<?x128xbf16>, tensor<128xf32>, tensor<128xf32>) {
    %0:3 = kernel.fusion(%arg0, %arg1, %arg3, %arg2) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 4 : i64, schedules = [#kernel.tiling<vector = [1, 8], lanes = [4, 8], repeat = [1, 2], max_m = 1024>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [8, 1], repeat = [1, 2], max_m = 16384>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [4, 1], repeat = [2, 2]>]} {
    ^bb0(%arg4: tensor<?x128xbf16>, %arg5: tensor<?x128xbf16>, %arg6: tensor<?xf32>, %arg7: tensor<128xbf16>):
      %2 = kernel.partial_sums %arg4, %arg5, %arg6 {operandSegmentSizes = array<i32: 1, 1, 1, 0>} : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?xf32>) -> tensor<264x128xf32>
      %input_grad, %weight_grad = kernel.rms_norm_backward %arg4, %arg5, %arg7, %arg6 offset(1.0) : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<128xbf16>, tensor<?xf32>) -> (tensor<?x128xbf16>, tensor<128xf32>)
      %3 = kernel.partial_sums %arg4 {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (tensor<?x128xbf16>) -> tensor<264x128xf32>
      kernel.yield %2, %input_grad, %3 : tensor<264x128xf32>, tensor<?x128xbf16>, tensor<264x128xf32>
    } : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?xf32>, tensor<128xbf16>) -> (tensor<264x128xf32>, tensor<?x128xbf16>, tensor<264x128xf32>)
    %1:2 = kernel.fusion(%0#0, %0#2) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 5 : i64, schedules = [#kernel.tiling<vector = [1, 2], lanes = [32, 1], warps = [3, 1], repeat = [3, 1]>]} {
    ^bb0(%arg4: tensor<264x128xf32>, %arg5: tensor<264x128xf32>):
      %2 = kernel.sum_rows %arg4 : (tensor<264x128xf32>) -> tensor<128xf32>
      %3 = kernel.sum_rows %arg5 : (tensor<264x128xf32>) -> tensor<128xf32>
      kernel.yield %2, %3 : tensor<128xf32>, tensor<128xf32>
    } : (tensor<264x128xf32>, tensor<264x128xf32>) -> (tensor<128xf32>, tensor<128xf32>)
    return %0#1, %1#0, %1#1 : tensor<?x128xbf16>, tensor<128xf32>, tensor<128xf32>
  }
  func.func @head_norm_backward(%arg0: tensor<?x128xbf16> {kernel.name = "dy"}, %arg1: tensor<?x128xbf16> {kernel.name = "x"}, %arg2: tensor<64xbf16> {kernel.name = "w"}, %arg3: tensor<?x2xf32> {kernel.name = "rstd"}) -> (tensor<?x128xbf16>, tensor<64xbf16>) {
    %0:2 = kernel.fusion(%arg0, %arg1, %arg3, %arg2) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 6 : i64, schedules = [#kernel.tiling<vector = [1, 8], lanes = [4, 8], max_m = 1024>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [2, 1], max_m = 4096>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [4, 1], repeat = [2, 1]>]} {
    ^bb0(%arg4: tensor<?x128xbf16>, %arg5: tensor<?x128xbf16>, %arg6: tensor<?x2xf32>, %arg7: tensor<64xbf16>):
      %2 = kernel.partial_sums %arg4, %arg5, %arg6 {group = 64 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 0>} : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x2xf32>) -> tensor<528x64xf32>
      %input_grad, %weight_grad = kernel.rms_norm_backward %arg4, %arg5, %arg7, %arg6 group(64) : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<64xbf16>, tensor<?x2xf32>) -> (tensor<?x128xbf16>, tensor<64xbf16>)
      kernel.yield %2, %input_grad : tensor<528x64xf32>, tensor<?x128xbf16>
    } : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x2xf32>, tensor<64xbf16>) -> (tensor<528x64xf32>, tensor<?x128xbf16>)
    %1 = kernel.fusion(%0#0) attributes {layouts = [#kernel.layout<row_major>], modelled = 7 : i64, schedules = [#kernel.tiling<vector = [1, 2], lanes = [32, 1], warps = [3, 1], repeat = [6, 1]>]} {
    ^bb0(%arg4: tensor<528x64xf32>):
      %2 = kernel.sum_rows %arg4 : (tensor<528x64xf32>) -> tensor<64xbf16>
      kernel.yield %2 : tensor<64xbf16>
    } : (tensor<528x64xf32>) -> tensor<64xbf16>
    return %0#1, %1 : tensor<?x128xbf16>, tensor<64xbf16>
  }
  func.func @layer_norm_backward(%arg0: tensor<?x128xbf16> {kernel.name = "dy"}, %arg1: tensor<?x128xbf16> {kernel.name = "x"}, %arg2: tensor<128xf32> {kernel.name = "w"}, %arg3: tensor<?xf32> {kernel.name = "mean"}, %arg4: tensor<?xf32> {kernel.name = "rstd"}) -> (tensor<?x128xbf16>, tensor<128xf32>) {
    %0:2 = kernel.fusion(%arg0, %arg1, %arg4, %arg3, %arg2) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 8 : i64, schedules = [#kernel.tiling<vector = [1, 8], lanes = [4, 8], repeat = [1, 2], max_m = 1024>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [8, 1], repeat = [1, 2], max_m = 16384>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [4, 1], repeat = [2, 2]>]} {
    ^bb0(%arg5: tensor<?x128xbf16>, %arg6: tensor<?x128xbf16>, %arg7: tensor<?xf32>, %arg8: tensor<?xf32>, %arg9: tensor<128xf32>):
      %2 = kernel.partial_sums %arg5, %arg6, %arg7, %arg8 {operandSegmentSizes = array<i32: 1, 1, 1, 1>} : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?xf32>, tensor<?xf32>) -> tensor<264x128xf32>
      %input_grad, %weight_grad = kernel.layer_norm_backward %arg5, %arg6, %arg9, %arg8, %arg7 : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<128xf32>, tensor<?xf32>, tensor<?xf32>) -> (tensor<?x128xbf16>, tensor<128xf32>)
      kernel.yield %2, %input_grad : tensor<264x128xf32>, tensor<?x128xbf16>
    } : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?xf32>, tensor<?xf32>, tensor<128xf32>) -> (tensor<264x128xf32>, tensor<?x128xbf16>)
    %1 = kernel.fusion(%0#0) attributes {layouts = [#kernel.layout<row_major>], modelled = 9 : i64, schedules = [#kernel.tiling<vector = [1, 2], lanes = [32, 1], warps = [3, 1], repeat = [3, 1]>]} {
    ^bb0(%arg5: tensor<264x128xf32>):
      %2 = kernel.sum_rows %arg5 : (tensor<264x128xf32>) -> tensor<128xf32>
      kernel.yield %2 : tensor<128xf32>
    } : (tensor<264x128xf32>) -> tensor<128xf32>
    return %0#1, %1 : tensor<?x128xbf16>, tensor<128xf32>
  }
  func.func @gates(%arg0: tensor<?x128xbf16> {kernel.name = "g"}, %arg1: tensor<?x128xbf16> {kernel.name = "u"}) -> (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xf16>) {
    %0:6 = kernel.fusion(%arg0, %arg1) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 10 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [1, 32], max_m = 64>, #kernel.tiling<vector = [1, 4], lanes = [2, 16], warps = [1, 2], max_m = 16384>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [1, 2]>]} {
    ^bb0(%arg2: tensor<?x128xbf16>, %arg3: tensor<?x128xbf16>):
      %1 = kernel.gated_act %arg2, %arg3 activation(silu) limit(1.5) alpha(1.702) up_offset(1.0) : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> tensor<?x128xbf16>
      %2 = kernel.gated_act %arg2, %arg3 activation(gelu_tanh) round_activation : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> tensor<?x128xbf16>
      %3 = kernel.gated_act %arg2, %arg3 activation(gelu_erf) : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> tensor<?x128xbf16>
      %4 = kernel.gated_act %arg2, %arg3 activation(relu) : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> tensor<?x128xbf16>
      %5 = kernel.gated_act %arg2, %arg3 activation(relu_squared) : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> tensor<?x128xbf16>
      %6 = kernel.gated_act %arg2, %arg3 activation(sigmoid) : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> tensor<?x128xf16>
      kernel.yield %1, %2, %3, %4, %5, %6 : tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xf16>
    } : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xf16>)
    return %0#0, %0#1, %0#2, %0#3, %0#4, %0#5 : tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xf16>
  }
  func.func @gate_backward(%arg0: tensor<?x128xbf16> {kernel.name = "dy"}, %arg1: tensor<?x128xbf16> {kernel.name = "g"}, %arg2: tensor<?x128xbf16> {kernel.name = "u"}) -> (tensor<?x128xbf16>, tensor<?x128xbf16>) {
    %0:2 = kernel.fusion(%arg0, %arg1, %arg2) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 11 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [1, 32], max_m = 64>, #kernel.tiling<vector = [1, 4], lanes = [4, 8], warps = [1, 4]>]} {
    ^bb0(%arg3: tensor<?x128xbf16>, %arg4: tensor<?x128xbf16>, %arg5: tensor<?x128xbf16>):
      %gate_grad, %up_grad = kernel.gated_act_backward %arg3, %arg4, %arg5 activation(silu) limit(1.5) alpha(1.702) up_offset(1.0) round_activation : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>) -> (tensor<?x128xbf16>, tensor<?x128xbf16>)
      kernel.yield %gate_grad, %up_grad : tensor<?x128xbf16>, tensor<?x128xbf16>
    } : (tensor<?x128xbf16>, tensor<?x128xbf16>, tensor<?x128xbf16>) -> (tensor<?x128xbf16>, tensor<?x128xbf16>)
    return %0#0, %0#1 : tensor<?x128xbf16>, tensor<?x128xbf16>
  }
  func.func @recipes(%arg0: tensor<?x128xbf16> {kernel.name = "x"}) -> (tensor<?x128xf8E4M3FN>, tensor<?x1xf32>, tensor<?x128xf8E4M3FN>, tensor<?x2xf32>, tensor<?x128xf8E5M2>, tensor<?x4xf32>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>) {
    %0:8 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 12 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [1, 32], warps = [2, 1], max_m = 1024>, #kernel.tiling<vector = [1, 16], lanes = [4, 8], warps = [2, 1], max_m = 16384>, #kernel.tiling<vector = [1, 16], lanes = [8, 4], repeat = [1, 2]>]} {
    ^bb0(%arg1: tensor<?x128xbf16>):
      %output, %scales = kernel.quantize %arg1 block(1, 128) formula(divide) floor(1.0e-10) cap(2.0) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
      %output_0, %scales_1 = kernel.quantize %arg1 block(1, 64) formula(reciprocal) floor(1.0e-4) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x2xf32>)
      %output_2, %scales_3 = kernel.quantize %arg1 block(1, 32) pow2 : (tensor<?x128xbf16>) -> (tensor<?x128xf8E5M2>, tensor<?x4xf32>)
      %output_4, %scales_5 = kernel.quantize %arg1 block(1, all) formula(divide) scale_rounding(bf16) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
      kernel.yield %output, %scales, %output_0, %scales_1, %output_2, %scales_3, %output_4, %scales_5 : tensor<?x128xf8E4M3FN>, tensor<?x1xf32>, tensor<?x128xf8E4M3FN>, tensor<?x2xf32>, tensor<?x128xf8E5M2>, tensor<?x4xf32>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>
    } : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x1xf32>, tensor<?x128xf8E4M3FN>, tensor<?x2xf32>, tensor<?x128xf8E5M2>, tensor<?x4xf32>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
    return %0#0, %0#1, %0#2, %0#3, %0#4, %0#5, %0#6, %0#7 : tensor<?x128xf8E4M3FN>, tensor<?x1xf32>, tensor<?x128xf8E4M3FN>, tensor<?x2xf32>, tensor<?x128xf8E5M2>, tensor<?x4xf32>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>
  }
  func.func @tall_blocks(%arg0: tensor<?x128xbf16> {kernel.name = "x"}) -> (tensor<128x?xf8E4M3FN> {kernel.layout = #kernel.layout<row_major, pad = 16>}, tensor<?x128xf32>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>) {
    %0:4 = kernel.fusion(%arg0) attributes {fallback = #kernel.tiling<vector = [1, 8], lanes = [16, 2], repeat = [8, 1], cluster = [1, 8]>, layouts = [#kernel.layout<row_major>, #kernel.layout<row_major, pad = 16>, #kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 13 : i64, schedules = [#kernel.tiling<vector = [8, 4], lanes = [8, 4], warps = [2, 1], cluster = [1, 8], max_m = 1024>, #kernel.tiling<vector = [8, 4], lanes = [4, 8], warps = [4, 1], cluster = [1, 4], max_m = 4096>, #kernel.tiling<vector = [16, 4], lanes = [2, 16], warps = [4, 1], cluster = [1, 2], rows_first = true>]} {
    ^bb0(%arg1: tensor<?x128xbf16>):
      %output, %scales = kernel.quantize %arg1 block(128, 1) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x128xf32>)
      %1 = kernel.transpose %output : (tensor<?x128xf8E4M3FN>) -> tensor<128x?xf8E4M3FN>
      %2 = kernel.copy %1 : (tensor<128x?xf8E4M3FN>) -> tensor<128x?xf8E4M3FN>
      %output_0, %scales_1 = kernel.quantize %arg1 block(128, 128) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
      kernel.yield %scales, %2, %output_0, %scales_1 : tensor<?x128xf32>, tensor<128x?xf8E4M3FN>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>
    } : (tensor<?x128xbf16>) -> (tensor<?x128xf32>, tensor<128x?xf8E4M3FN>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>)
    return %0#1, %0#0, %0#2, %0#3 : tensor<128x?xf8E4M3FN>, tensor<?x128xf32>, tensor<?x128xf8E4M3FN>, tensor<?x1xf32>
  }
  func.func @norm_of_scales(%arg0: tensor<?x128xbf16> {kernel.name = "x"}) -> (tensor<?x128xf8E4M3FN>, tensor<?x128xf32>) {
    %0:2 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 14 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [32, 1], warps = [2, 1], repeat = [2, 1], max_m = 1024>, #kernel.tiling<vector = [1, 4], lanes = [4, 8], warps = [4, 1], repeat = [8, 1], max_m = 65536>, #kernel.tiling<vector = [1, 4], lanes = [4, 8], warps = [2, 4], repeat = [16, 1]>]} {
    ^bb0(%arg1: tensor<?x128xbf16>):
      %output, %scales = kernel.quantize %arg1 block(128, 1) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x128xf32>)
      kernel.yield %output, %scales : tensor<?x128xf8E4M3FN>, tensor<?x128xf32>
    } : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<?x128xf32>)
    %1 = kernel.fusion(%0#1) attributes {divisor = 128 : i64, layouts = [#kernel.layout<row_major>], modelled = 15 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [1, 32], max_m = 16384>, #kernel.tiling<vector = [1, 4], lanes = [1, 32], warps = [4, 1], max_m = 65536>, #kernel.tiling<vector = [1, 4], lanes = [1, 32], warps = [8, 1]>]} {
    ^bb0(%arg1: tensor<?x128xf32>):
      %output = kernel.rms_norm %arg1 eps(1.0e-6) : (tensor<?x128xf32>) -> tensor<?x128xf32>
      kernel.yield %output : tensor<?x128xf32>
    } : (tensor<?x128xf32>) -> tensor<?x128xf32>
    return %0#0, %1 : tensor<?x128xf8E4M3FN>, tensor<?x128xf32>
  }
  func.func @columnwise(%arg0: tensor<?x128xbf16> {kernel.name = "x"}) -> (tensor<?x128xf8E4M3FN>, tensor<1x128xf32>) {
    %0:2 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 16 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [16, 2], warps = [2, 1], repeat = [2, 1], cluster = [8, 1], max_m = 1024>, #kernel.tiling<vector = [1, 4], lanes = [16, 2], warps = [4, 1], repeat = [16, 1], cluster = [8, 1], max_m = 16384>, #kernel.tiling<vector = [1, 4], lanes = [16, 2], warps = [8, 1], repeat = [32, 1], cluster = [8, 1]>]} {
    ^bb0(%arg1: tensor<?x128xbf16>):
      %output, %scales = kernel.quantize %arg1 block(all, 1) : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<1x128xf32>)
      kernel.yield %output, %scales : tensor<?x128xf8E4M3FN>, tensor<1x128xf32>
    } : (tensor<?x128xbf16>) -> (tensor<?x128xf8E4M3FN>, tensor<1x128xf32>)
    return %0#0, %0#1 : tensor<?x128xf8E4M3FN>, tensor<1x128xf32>
  }
  func.func @tensorwise(%arg0: tensor<?x128xbf16> {kernel.name = "x"}) -> (tensor<?x128xf8E5M2>, tensor<1x1xf32>) {
    %0 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major>], modelled = 17 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [4, 8], warps = [1, 4], max_m = 1024>, #kernel.tiling<vector = [1, 4], lanes = [8, 4], warps = [1, 8], max_m = 4096>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [8, 1], repeat = [1, 2]>]} {
    ^bb0(%arg1: tensor<?x128xbf16>):
      %2 = kernel.partial_amax %arg1 : (tensor<?x128xbf16>) -> tensor<1x512xf32>
      kernel.yield %2 : tensor<1x512xf32>
    } : (tensor<?x128xbf16>) -> tensor<1x512xf32>
    %1:2 = kernel.fusion(%arg0, %0) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 18 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [4, 8], warps = [1, 4], max_m = 1024>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [4, 2]>]} {
    ^bb0(%arg1: tensor<?x128xbf16>, %arg2: tensor<1x512xf32>):
      %output, %scales = kernel.quantize_by %arg1, %arg2 {recipe = #kernel.recipe<>} : (tensor<?x128xbf16>, tensor<1x512xf32>) -> (tensor<?x128xf8E5M2>, tensor<1x1xf32>)
      kernel.yield %output, %scales : tensor<?x128xf8E5M2>, tensor<1x1xf32>
    } : (tensor<?x128xbf16>, tensor<1x512xf32>) -> (tensor<?x128xf8E5M2>, tensor<1x1xf32>)
    return %1#0, %1#1 : tensor<?x128xf8E5M2>, tensor<1x1xf32>
  }
  func.func @dequantize(%arg0: tensor<?x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major, strided>, kernel.name = "q"}, %arg1: tensor<?x2xbf16> {kernel.name = "s"}) -> (tensor<?x128xbf16>, tensor<?x128xf16>) {
    %0:2 = kernel.fusion(%arg0, %arg1) attributes {fallback = #kernel.tiling<vector = [8, 1], lanes = [4, 8], warps = [1, 2], repeat = [2, 1], rows_first = true>, layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 19 : i64, schedules = [#kernel.tiling<vector = [4, 8], lanes = [16, 2], max_m = 1024>, #kernel.tiling<vector = [4, 8], lanes = [16, 2], warps = [1, 4], max_m = 4096>, #kernel.tiling<vector = [8, 8], lanes = [8, 4], warps = [2, 2], rows_first = true, max_m = 16384>, #kernel.tiling<vector = [4, 8], lanes = [16, 2], warps = [1, 4], max_m = 65536>, #kernel.tiling<vector = [8, 8], lanes = [8, 4], warps = [2, 2], rows_first = true>]} {
    ^bb0(%arg2: tensor<?x128xf8E4M3FN>, %arg3: tensor<?x2xbf16>):
      %1 = kernel.dequantize %arg2, %arg3 block(1, 64) : (tensor<?x128xf8E4M3FN>, tensor<?x2xbf16>) -> tensor<?x128xbf16>
      %2 = arith.extf %arg2 : tensor<?x128xf8E4M3FN> to tensor<?x128xf16>
      kernel.yield %1, %2 : tensor<?x128xbf16>, tensor<?x128xf16>
    } : (tensor<?x128xf8E4M3FN>, tensor<?x2xbf16>) -> (tensor<?x128xbf16>, tensor<?x128xf16>)
    return %0#0, %0#1 : tensor<?x128xbf16>, tensor<?x128xf16>
  }
  func.func @same(%arg0: tensor<?x128xbf16> {kernel.name = "x"}) -> (tensor<?x128xbf16> {kernel.layout = #kernel.layout<col_major>}) {
    %0 = kernel.fusion(%arg0) attributes {fallback = #kernel.tiling<vector = [1, 8], lanes = [16, 2], warps = [1, 2], repeat = [2, 1]>, layouts = [#kernel.layout<col_major>], modelled = 20 : i64, schedules = [#kernel.tiling<vector = [4, 4], lanes = [4, 8], warps = [1, 2], rows_first = true, max_m = 4096>, #kernel.tiling<vector = [4, 8], lanes = [8, 4], warps = [1, 4]>]} {
    ^bb0(%arg1: tensor<?x128xbf16>):
      %1 = kernel.copy %arg1 : (tensor<?x128xbf16>) -> tensor<?x128xbf16>
      kernel.yield %1 : tensor<?x128xbf16>
    } : (tensor<?x128xbf16>) -> tensor<?x128xbf16>
    return %0 : tensor<?x128xbf16>
  }
  func.func @elementwise(%arg0: tensor<?x128xbf16> {kernel.name = "x"}, %arg1: tensor<128xf32> {kernel.name = "row"}, %arg2: tensor<?x1xf32> {kernel.name = "column"}, %arg3: tensor<1x1xf32> {kernel.name = "single"}) -> (tensor<?x128xbf16>, tensor<?x128xf32>) {
    %0:2 = kernel.fusion(%arg0, %arg1, %arg2, %arg3) attributes {fallback = #kernel.tiling<vector = [1, 4], lanes = [2, 16], warps = [1, 2]>, layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 21 : i64, schedules = [#kernel.tiling<vector = [1, 2], lanes = [1, 32], warps = [1, 2], max_m = 1024>, #kernel.tiling<vector = [1, 4], lanes = [2, 16], warps = [1, 2], max_m = 65536>, #kernel.tiling<vector = [1, 8], lanes = [4, 8], warps = [1, 2], repeat = [2, 1]>]} {
    ^bb0(%arg4: tensor<?x128xbf16>, %arg5: tensor<128xf32>, %arg6: tensor<?x1xf32>, %arg7: tensor<1x1xf32>):
      %1 = arith.extf %arg4 : tensor<?x128xbf16> to tensor<?x128xf32>
      %cst = arith.constant dense<5.000000e-01> : tensor<128xf32>
      %2 = arith.subf %arg5, %cst : tensor<128xf32>
      %3 = kernel.broadcast %2 : (tensor<128xf32>) -> tensor<?x128xf32>
      %4 = kernel.broadcast %arg6 : (tensor<?x1xf32>) -> tensor<?x128xf32>
      %5 = kernel.broadcast %arg7 : (tensor<1x1xf32>) -> tensor<?x128xf32>
      %6 = arith.remf %1, %3 : tensor<?x128xf32>
      %7 = arith.negf %6 : tensor<?x128xf32>
      %8 = arith.maximumf %7, %4 : tensor<?x128xf32>
      %9 = arith.minimumf %1, %5 : tensor<?x128xf32>
      %10 = arith.maxnumf %9, %3 : tensor<?x128xf32>
      %11 = arith.minnumf %10, %4 : tensor<?x128xf32>
      %12 = arith.cmpf olt, %1, %3 : tensor<?x128xf32>
      %13 = arith.select %12, %8, %11 : tensor<?x128xi1>, tensor<?x128xf32>
      %14 = math.absf %13 : tensor<?x128xf32>
      %15 = math.sqrt %14 : tensor<?x128xf32>
      %16 = math.fma %15, %1, %3 : tensor<?x128xf32>
      %17 = arith.truncf %16 : tensor<?x128xf32> to tensor<?x128xbf16>
      %cst_0 = arith.constant 3.000000e+01 : f32
      %18 = kernel.broadcast %cst_0 : (f32) -> tensor<?x128xf32>
      %19 = arith.divf %1, %18 : tensor<?x128xf32>
      %20 = math.tanh %19 : tensor<?x128xf32>
      %21 = arith.mulf %20, %18 : tensor<?x128xf32>
      %22 = math.exp %21 : tensor<?x128xf32>
      kernel.yield %17, %22 : tensor<?x128xbf16>, tensor<?x128xf32>
    } : (tensor<?x128xbf16>, tensor<128xf32>, tensor<?x1xf32>, tensor<1x1xf32>) -> (tensor<?x128xbf16>, tensor<?x128xf32>)
    return %0#0, %0#1 : tensor<?x128xbf16>, tensor<?x128xf32>
  }
  func.func @linear(%arg0: tensor<3x128xbf16> {kernel.name = "x"}, %arg1: tensor<128x128xbf16> {kernel.layout = #kernel.layout<col_major>, kernel.name = "w"}, %arg2: tensor<128xbf16> {kernel.name = "b"}) -> tensor<3x128xbf16> {
    %0 = kernel.fusion(%arg0, %arg1, %arg2) attributes {layouts = [#kernel.layout<row_major>], modelled = 22 : i64, schedules = [#kernel.pipeline<tile = [8, 64], swapped = true, depth = 2, prefetch = 1>]} {
    ^bb0(%arg3: tensor<3x128xbf16>, %arg4: tensor<128x128xbf16>, %arg5: tensor<128xbf16>):
      %1 = kernel.matmul %arg3, %arg4 : (tensor<3x128xbf16>, tensor<128x128xbf16>) -> tensor<3x128xbf16>
      %2 = kernel.broadcast %arg5 : (tensor<128xbf16>) -> tensor<3x128xbf16>
      %3 = arith.addf %1, %2 : tensor<3x128xbf16>
      kernel.yield %3 : tensor<3x128xbf16>
    } : (tensor<3x128xbf16>, tensor<128x128xbf16>, tensor<128xbf16>) -> tensor<3x128xbf16>
    return %0 : tensor<3x128xbf16>
  }
  func.func @weight_gradient(%arg0: tensor<?x16xf16> {kernel.name = "dy"}, %arg1: tensor<?x16xf16> {kernel.name = "x"}) -> tensor<16x16xf32> {
    %0 = kernel.fusion(%arg1, %arg0) attributes {layouts = [#kernel.layout<row_major>], modelled = 23 : i64, schedules = [#kernel.pipeline<tile = [64, 64], prefetch = 1, max_m = 64>, #kernel.pipeline<tile = [64, 64], split = 4, prefetch = 1>]} {
    ^bb0(%arg2: tensor<?x16xf16>, %arg3: tensor<?x16xf16>):
      %1 = kernel.transpose %arg3 : (tensor<?x16xf16>) -> tensor<16x?xf16>
      %2 = kernel.matmul %1, %arg2 : (tensor<16x?xf16>, tensor<?x16xf16>) -> tensor<16x16xf32>
      kernel.yield %2 : tensor<16x16xf32>
    } : (tensor<?x16xf16>, tensor<?x16xf16>) -> tensor<16x16xf32>
    return %0 : tensor<16x16xf32>
  }
  func.func @blockwise_linear(%arg0: tensor<3x128xf8E4M3FN> {kernel.name = "a"}, %arg1: tensor<3x1xf32> {kernel.name = "sa"}, %arg2: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "b"}, %arg3: tensor<1x1xbf16> {kernel.name = "sb"}) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>) {
    %0:2 = kernel.fusion(%arg0, %arg1, %arg2, %arg3) attributes {layouts = [#kernel.layout<row_major>, #kernel.layout<row_major>], modelled = 24 : i64, schedules = [#kernel.pipeline<tile = [8, 128], swapped = true, prefetch = 1>]} {
    ^bb0(%arg4: tensor<3x128xf8E4M3FN>, %arg5: tensor<3x1xf32>, %arg6: tensor<128x128xf8E4M3FN>, %arg7: tensor<1x1xbf16>):
      %1 = kernel.scaled_matmul %arg4 scale(%arg5) block(1, 128), %arg6 scale(%arg7) block(128, 128) : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xbf16>) -> tensor<3x128xbf16>
      %output, %scales = kernel.quantize %1 block(1, 128) : (tensor<3x128xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
      kernel.yield %output, %scales : tensor<3x128xf8E4M3FN>, tensor<3x1xf32>
    } : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
    return %0#0, %0#1 : tensor<3x128xf8E4M3FN>, tensor<3x1xf32>
  }
  func.func @rowwise_linear(%arg0: tensor<3x128xf8E5M2> {kernel.name = "a"}, %arg1: tensor<3x1xf32> {kernel.name = "sa"}, %arg2: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "b"}, %arg3: tensor<1x128xf32> {kernel.name = "sb"}) -> tensor<3x128xbf16> {
    %0 = kernel.fusion(%arg0, %arg1, %arg2, %arg3) attributes {layouts = [#kernel.layout<row_major>], modelled = 25 : i64, schedules = [#kernel.pipeline<tile = [8, 64], swapped = true, prefetch = 1>]} {
    ^bb0(%arg4: tensor<3x128xf8E5M2>, %arg5: tensor<3x1xf32>, %arg6: tensor<128x128xf8E4M3FN>, %arg7: tensor<1x128xf32>):
      %1 = kernel.scaled_matmul %arg4 scale(%arg5) block(1, all), %arg6 scale(%arg7) block(all, 1) fast_accum : (tensor<3x128xf8E5M2>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x128xf32>) -> tensor<3x128xbf16>
      kernel.yield %1 : tensor<3x128xbf16>
    } : (tensor<3x128xf8E5M2>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x128xf32>) -> tensor<3x128xbf16>
    return %0 : tensor<3x128xbf16>
  }
  func.func @mlp(%arg0: tensor<3x128xbf16> {kernel.name = "x"}, %arg1: tensor<128x128xbf16> {kernel.name = "gate"}, %arg2: tensor<128x128xbf16> {kernel.name = "up"}, %arg3: tensor<128x128xbf16> {kernel.layout = #kernel.layout<col_major>, kernel.name = "down"}) -> tensor<3x128xbf16> {
    %0 = kernel.fusion(%arg0, %arg1, %arg2) attributes {layouts = [#kernel.layout<row_major, pad = 8>], modelled = 26 : i64, schedules = [#kernel.pipeline<tile = [8, 64], swapped = true, depth = 2, prefetch = 1>]} {
    ^bb0(%arg4: tensor<3x128xbf16>, %arg5: tensor<128x128xbf16>, %arg6: tensor<128x128xbf16>):
      %2 = kernel.matmul %arg4, %arg5 : (tensor<3x128xbf16>, tensor<128x128xbf16>) -> tensor<3x128xbf16>
      %3 = kernel.matmul %arg4, %arg6 : (tensor<3x128xbf16>, tensor<128x128xbf16>) -> tensor<3x128xbf16>
      %4 = kernel.gated_act %2, %3 activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) round_activation : (tensor<3x128xbf16>, tensor<3x128xbf16>) -> tensor<3x128xbf16>
      kernel.yield %4 : tensor<3x128xbf16>
    } : (tensor<3x128xbf16>, tensor<128x128xbf16>, tensor<128x128xbf16>) -> tensor<3x128xbf16>
    %1 = kernel.fusion(%0, %arg3) attributes {layouts = [#kernel.layout<row_major>], modelled = 27 : i64, schedules = [#kernel.pipeline<tile = [8, 64], swapped = true, depth = 2, prefetch = 1>]} {
    ^bb0(%arg4: tensor<3x128xbf16>, %arg5: tensor<128x128xbf16>):
      %2 = kernel.matmul %arg4, %arg5 : (tensor<3x128xbf16>, tensor<128x128xbf16>) -> tensor<3x128xbf16>
      kernel.yield %2 : tensor<3x128xbf16>
    } : (tensor<3x128xbf16>, tensor<128x128xbf16>) -> tensor<3x128xbf16>
    return %1 : tensor<3x128xbf16>
  }
  func.func @fp8_mlp(%arg0: tensor<3x128xbf16> {kernel.name = "x"}, %arg1: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "gate"}, %arg2: tensor<1x1xf32> {kernel.name = "gate_s"}, %arg3: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "up"}, %arg4: tensor<1x1xf32> {kernel.name = "up_s"}, %arg5: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "down"}, %arg6: tensor<1x1xf32> {kernel.name = "down_s"}) -> tensor<3x128xbf16> attributes {kernel.max_launches = 3 : i64} {
    %0:2 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major, pad = 16>, #kernel.layout<col_major, pad = 4>], modelled = 28 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [1, 32]>]} {
    ^bb0(%arg7: tensor<3x128xbf16>):
      %output, %scales = kernel.quantize %arg7 block(1, 128) formula(divide) floor(1.0e-10) cap(100.0) scale_rounding(bf16) : (tensor<3x128xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
      kernel.yield %output, %scales : tensor<3x128xf8E4M3FN>, tensor<3x1xf32>
    } : (tensor<3x128xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
    %1:2 = kernel.fusion(%0#0, %0#1, %arg1, %arg2, %arg3, %arg4) attributes {layouts = [#kernel.layout<row_major, pad = 16>, #kernel.layout<col_major, pad = 4>], modelled = 29 : i64, schedules = [#kernel.pipeline<tile = [8, 128], swapped = true, prefetch = 1>]} {
    ^bb0(%arg7: tensor<3x128xf8E4M3FN>, %arg8: tensor<3x1xf32>, %arg9: tensor<128x128xf8E4M3FN>, %arg10: tensor<1x1xf32>, %arg11: tensor<128x128xf8E4M3FN>, %arg12: tensor<1x1xf32>):
      %3 = kernel.scaled_matmul %arg7 scale(%arg8) block(1, 128), %arg9 scale(%arg10) block(128, 128) : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
      %4 = kernel.scaled_matmul %arg7 scale(%arg8) block(1, 128), %arg11 scale(%arg12) block(128, 128) : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
      %5 = kernel.gated_act %3, %4 activation(gelu_tanh) : (tensor<3x128xbf16>, tensor<3x128xbf16>) -> tensor<3x128xbf16>
      %output, %scales = kernel.quantize %5 block(1, 128) formula(divide) floor(1.0e-10) cap(100.0) scale_rounding(bf16) : (tensor<3x128xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
      kernel.yield %output, %scales : tensor<3x128xf8E4M3FN>, tensor<3x1xf32>
    } : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
    %2 = kernel.fusion(%1#0, %1#1, %arg5, %arg6) attributes {layouts = [#kernel.layout<row_major>], modelled = 30 : i64, schedules = [#kernel.pipeline<tile = [8, 64], swapped = true, prefetch = 1>]} {
    ^bb0(%arg7: tensor<3x128xf8E4M3FN>, %arg8: tensor<3x1xf32>, %arg9: tensor<128x128xf8E4M3FN>, %arg10: tensor<1x1xf32>):
      %3 = kernel.scaled_matmul %arg7 scale(%arg8) block(1, 128), %arg9 scale(%arg10) block(128, 128) : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
      kernel.yield %3 : tensor<3x128xbf16>
    } : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
    return %2 : tensor<3x128xbf16>
  }
  func.func @fp8_glu(%arg0: tensor<3x128xbf16> {kernel.name = "x"}, %arg1: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "gate"}, %arg2: tensor<1x1xf32> {kernel.name = "gate_s"}, %arg3: tensor<128x128xf8E4M3FN> {kernel.layout = #kernel.layout<col_major>, kernel.name = "up"}, %arg4: tensor<1x1xf32> {kernel.name = "up_s"}) -> tensor<3x128xbf16> {
    %0:2 = kernel.fusion(%arg0) attributes {layouts = [#kernel.layout<row_major, pad = 16>, #kernel.layout<col_major, pad = 4>], modelled = 31 : i64, schedules = [#kernel.tiling<vector = [1, 4], lanes = [1, 32]>]} {
    ^bb0(%arg5: tensor<3x128xbf16>):
      %output, %scales = kernel.quantize %arg5 block(1, all) pow2 : (tensor<3x128xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
      kernel.yield %output, %scales : tensor<3x128xf8E4M3FN>, tensor<3x1xf32>
    } : (tensor<3x128xbf16>) -> (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>)
    %1 = kernel.fusion(%0#0, %0#1, %arg1, %arg2, %arg3, %arg4) attributes {layouts = [#kernel.layout<row_major>], modelled = 32 : i64, schedules = [#kernel.pipeline<tile = [8, 64], swapped = true, prefetch = 1>]} {
    ^bb0(%arg5: tensor<3x128xf8E4M3FN>, %arg6: tensor<3x1xf32>, %arg7: tensor<128x128xf8E4M3FN>, %arg8: tensor<1x1xf32>, %arg9: tensor<128x128xf8E4M3FN>, %arg10: tensor<1x1xf32>):
      %2 = kernel.scaled_matmul %arg5 scale(%arg6) block(1, all), %arg7 scale(%arg8) block(all, all) fast_accum : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
      %3 = kernel.scaled_matmul %arg5 scale(%arg6) block(1, all), %arg9 scale(%arg10) block(all, all) fast_accum : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
      %4 = kernel.gated_act %2, %3 activation(relu) : (tensor<3x128xbf16>, tensor<3x128xbf16>) -> tensor<3x128xbf16>
      kernel.yield %4 : tensor<3x128xbf16>
    } : (tensor<3x128xf8E4M3FN>, tensor<3x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>, tensor<128x128xf8E4M3FN>, tensor<1x1xf32>) -> tensor<3x128xbf16>
    return %1 : tensor<3x128xbf16>
  }
}

