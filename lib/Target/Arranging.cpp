//===- Arranging.cpp - What a bundle gives for arranging its weights ------===//

#include "Contents.h"
#include "Names.h"
#include "StubText.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::target;
using llvm::formatv;

static bool isArranged(const launch::Buffer &buffer) {
  return buffer.arranged != Arranged::No;
}

bool Contents::arranges() const {
  return llvm::any_of(entries, [](const Entry &entry) {
    return llvm::any_of(entry.buffers, isArranged);
  });
}

int64_t target::countArrangedBytes(const launch::Buffer &buffer) {
  Lines lines = getLines(buffer);
  return lines.count * lines.length * buffer.getElementBits() / 8;
}

void target::declareArranging(raw_ostream &os, const Contents &contents) {
  os << formatv(R"(
/* The bytes of an arranged argument, given its entry's name and its own as the
   program spells them; 0 if there is no such argument. */
size_t {0}{1}(const char *, const char *);

/* Arranges a weight, from host memory to host memory, and needs no GPU. It
   takes the two names, the plain bytes and their count, and room for the
   arranged bytes and their count. The plain ones are the tensor row-major or
   column-major, as it is declared, with no padding. Scales that the layout
   cannot hold give KILN_ERROR_ARGUMENT, and nothing is written. */
kiln_status {0}{2}(const char *, const char *,
    const void *, size_t, void *, size_t);
)",
                contents.symbol, kArrangedSizeSuffix, kArrangeSuffix);
}

static void writeWeight(raw_ostream &os, const launch::Buffer &buffer) {
  Type element = buffer.type.getElementType();
  StringRef type = isa<Float4E2M1FNType>(element)    ? "KSTUB_E2M1"
                   : isa<Float8E8M0FNUType>(element) ? "KSTUB_E8M0"
                   : element.isBF16()                ? "KSTUB_BF16"
                                                     : "KSTUB_OTHER_TYPE";
  ArrayRef<int64_t> shape = buffer.type.getShape();
  os << formatv("{{{0}, {1}, {2}, {3}, {4}, {5}}",
                buffer.arranged == Arranged::Codes ? 1 : 0, type,
                buffer.getElementBits(), llvm::product_of(shape.drop_back(2)),
                shape.end()[buffer.colMajor ? -1 : -2],
                shape.end()[buffer.colMajor ? -2 : -1]);
}

void target::defineArranging(raw_ostream &os, const Contents &contents) {
  os << "\nstatic const kstub_arranged kstub_all_arranged[] = {\n";
  for (const Entry &entry : contents.entries) {
    for (const launch::Buffer &buffer :
         llvm::make_filter_range(entry.buffers, isArranged)) {
      os << "  {" << quoteForC(entry.name) << ", " << quoteForC(buffer.name)
         << ", ";
      writeWeight(os, buffer);
      os << "},\n";
    }
  }
  os << formatv(R"(  {{NULL, NULL, {{0, 0, 0, 0, 0, 0}}};

size_t {0}{1}(const char *p0, const char *p1) {{
  return kstub_arranged_size(kstub_all_arranged, p0, p1);
}

kiln_status {0}{2}(const char *p0, const char *p1,
    const void *p2, size_t p3, void *p4, size_t p5) {{
  return kstub_arrange_argument("{0}{2}", kstub_all_arranged,
                                p0, p1, p2, p3, p4, p5);
}
)",
                contents.symbol, kArrangedSizeSuffix, kArrangeSuffix);
}
