//===- ElementTypeTest.cpp - The table, against MLIR and APFloat ----------===//

#include "kiln/Dialect/ElementTypes.h"
#include "mlir/AsmParser/AsmParser.h"

#include <gtest/gtest.h>

using namespace mlir;
using namespace kiln;

namespace {

void checkFloat(const ElementInfo &info, const llvm::fltSemantics &semantics) {
  EXPECT_EQ(info.largest, APFloat::getLargest(semantics).convertToDouble());
  EXPECT_EQ(info.mantissaBits + 1, APFloat::semanticsPrecision(semantics));
  EXPECT_EQ(info.nonFinite == NonFinite::NaNAndInfinity,
            APFloat::semanticsHasInf(semantics));
  EXPECT_EQ(info.nonFinite != NonFinite::None,
            APFloat::semanticsHasNaN(semantics));
  APInt one(info.bits, uint64_t(info.exponentBias) << info.mantissaBits);
  EXPECT_EQ(APFloat(semantics, one).convertToDouble(), 1);
}

TEST(ElementTypes, EachRowDescribesItsType) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  for (const ElementInfo &info : kElementTypes) {
    SCOPED_TRACE(info.name.str());
    Type type = parseType(info.name, &context);
    ASSERT_TRUE(type);
    EXPECT_EQ(&getInfo(info.type), &info);
    EXPECT_EQ(findElementInfo(info.name), &info);
    EXPECT_EQ(findElementInfo(RankedTensorType::get({2}, type)), &info);
    EXPECT_EQ(info.bits, type.getIntOrFloatBitWidth());
    EXPECT_EQ(toBytes(type, 8), info.bits);
    EXPECT_EQ(info.isInteger(), type.isInteger());
    if (auto real = dyn_cast<FloatType>(type))
      checkFloat(info, real.getFloatSemantics());
    else
      EXPECT_EQ(info.largest,
                double(type.isUnsignedInteger() ? llvm::maxUIntN(info.bits)
                                                : llvm::maxIntN(info.bits)));
  }
}

TEST(ElementTypes, LookalikesHaveNoRow) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  for (StringRef name : {"f8E4M3", "f8E5M2FNUZ", "tf32", "i1", "i4", "si8"})
    EXPECT_EQ(findElementInfo(parseType(name, &context)), nullptr);
  EXPECT_EQ(findElementInfo("", &ElementInfo::storedName), nullptr);
}

} // namespace
