//===- KernelSchedules.td - Schedule attributes ----------*- tablegen -*-===//
