//===- KernelFusionOps.td - Launch boundaries ------------*- tablegen -*-===//
