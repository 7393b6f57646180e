//===- Exchange.cpp - Elements that trade places within a tile ------------===//

#include "kiln/Layout/Exchange.h"

#include "kiln/Hardware/Gpu.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace kiln;

/// Whether a digit of size 2 is one bit of the lane's number.
static bool isLaneBit(Factor digit) {
  return digit.owner == Owner::Thread && digit.stride < kWarpSize &&
         llvm::isPowerOf2_64(digit.stride);
}

Exchange Exchange::plan(const Layout &layout, int dim, int64_t period,
                        int64_t distance) {
  // Partners agree in all digits below this unit, and above the period.
  int64_t unit = std::gcd(period, distance);
  auto within = layout.split(dim, period), below = layout.split(dim, unit);
  if (within && below) {
    int64_t registers = product(below->second, Owner::Register);
    if (product(within->second, Owner::Register) == period / unit * registers)
      return {Route::Registers, distance / unit * registers};
  }
  if (auto pair = layout.split(dim, 2 * distance);
      pair && below && period % (2 * distance) == 0) {
    Factor digit = below->first.back();
    if (digit.owner == Owner::Register)
      return {Route::Registers, product(below->second, Owner::Register)};
    if (isLaneBit(digit))
      return {Route::Lanes, digit.stride};
  }
  return {Route::SharedMemory};
}

bool kiln::liesInWarp(const Layout &layout, Pair block) {
  for (int dim : {0, 1}) {
    auto digits = layout.split(dim, block[dim]);
    if (!digits)
      return false;
    for (Factor digit : digits->second)
      if (digit.owner != Owner::Register &&
          !isLaneBit({digit.owner, 2, digit.stride * digit.size / 2}))
        return false;
  }
  return true;
}
