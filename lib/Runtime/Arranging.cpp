//===- Arranging.cpp - Weights into their arranged layouts ----------------===//

#include "kiln/Runtime/Packing.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace {
// NOLINTBEGIN: it is C.
#include "kiln/Support/Arrange.inc"
// NOLINTEND
} // namespace

using namespace llvm;

namespace kiln::runtime {

static_assert(KSTUB_SLAB == kSlabLines);

static kstub_weight describe(const Placement &placement) {
  int type = placement.type == ElementType::F4E2M1FN    ? KSTUB_E2M1
             : placement.type == ElementType::F8E8M0FNU ? KSTUB_E8M0
             : placement.type == ElementType::BF16      ? KSTUB_BF16
                                                        : KSTUB_OTHER_TYPE;
  ArrayRef<int64_t> shape = placement.shape;
  return {placement.arranged == Arranged::Codes,
          type,
          getInfo(placement.type).bits,
          product_of(shape.drop_back(2)),
          shape.end()[placement.columnMajor ? -1 : -2],
          placement.length};
}

Placement Placement::getPlain() const {
  return get(type, shape, {.columnMajor = columnMajor});
}

int64_t countArrangedBytes(const Placement &placement) {
  kstub_weight weight = describe(placement);
  return kstub_arranged_bytes(&weight);
}

Error checkArrangeable(ArrayRef<uint8_t> plain, const Placement &placement) {
  kstub_weight weight = describe(placement);
  int64_t refused = kstub_find_refused(&weight, plain.data());
  if (refused < 0)
    return Error::success();
  int64_t line = refused / weight.length, width = weight.bits / 8;
  SmallVector<int64_t> index = {line % weight.lines, refused % weight.length};
  if (placement.columnMajor)
    std::swap(index[0], index[1]);
  if (placement.shape.size() > 2)
    index.insert(index.begin(), line / weight.lines);
  Tensor value(placement.type, ArrayRef<int64_t>());
  llvm::copy(plain.slice(refused * width, width), value.getBytes().begin());
  return makeError("element [{0}] is {1:e}, but {2}; the plain layouts take "
                   "every value",
                   make_range(index.begin(), index.end()), value.get(0),
                   kstub_scale_rule(&weight));
}

std::vector<uint8_t> arrange(ArrayRef<uint8_t> plain,
                             const Placement &placement) {
  kstub_weight weight = describe(placement);
  std::vector<uint8_t> bytes(kstub_arranged_bytes(&weight));
  kstub_arrange(&weight, plain.data(), bytes.data());
  return bytes;
}

} // namespace kiln::runtime
