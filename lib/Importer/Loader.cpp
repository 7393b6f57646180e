//===- Loader.cpp - Weights from a checkpoint's tensors -------------------===//

#include "kiln/Importer/Weights.h"

#include "Casts.h"
#include "Checkpoint.h"
#include "kiln/Runtime/Support.h"

#include <cmath>
#include <cstring>

using namespace llvm;
using kiln::runtime::getByteWidth;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;

namespace kiln::importer {

/// The elements that are quantized at once. The interpreter takes 16 bytes for
/// each.
constexpr int64_t kCastElements = 1 << 22;

namespace {
struct Span {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
};

/// A part of a matrix, and where its first element is in the whole.
struct Patch {
  Tensor values;
  int64_t row = 0, column = 0;

  void transpose() {
    values = values.transposed();
    std::swap(row, column);
  }
};

/// One expert's stored matrix, with its values unpacked.
class StoredMatrix {
public:
  static Expected<StoredMatrix> get(runtime::StoredTensor tensor,
                                    const Source &source, int64_t expert);

  int64_t getRows() const { return source.storedRows * rowsPerWord; }
  int64_t getColumns() const { return words * columnsPerWord; }
  /// At least those rows and columns.
  Expected<Patch> read(Span rows, Span columns) const;

private:
  StoredMatrix(runtime::StoredTensor tensor, const Source &source)
      : tensor(std::move(tensor)), source(source) {}

  void unpack(ArrayRef<uint8_t> bytes, uint8_t *to, int64_t toStride) const;

  runtime::StoredTensor tensor;
  const Source &source;
  /// A word is a stored element, and a row has `words` of them.
  int64_t offset = 0, words = 0, wordBytes = 0;
  int64_t rowsPerWord = 1, columnsPerWord = 1;
};
} // namespace

static Error mismatch() {
  return makeError("the bindings take more than it has, or take it as what it "
                   "is not; import the model again");
}

Expected<StoredMatrix> StoredMatrix::get(runtime::StoredTensor tensor,
                                         const Source &source, int64_t expert) {
  if (tensor.type != source.storedType || tensor.shape != source.storedShape)
    return makeError(
        "it is {0}, and was {1} when the model was imported; import it again",
        describe(tensor.type, tensor.shape),
        describe(source.storedType, source.storedShape));
  int64_t elements = product_of(tensor.shape), bytes = tensor.byteSize;
  int64_t experts =
      source.stacked && !tensor.shape.empty() ? tensor.shape[0] : 1;
  StoredMatrix matrix(std::move(tensor), source);
  matrix.wordBytes = bytes / elements;
  matrix.words = elements / experts / source.storedRows;
  matrix.offset = source.stacked ? bytes / experts * expert : 0;
  bool isPacked = source.packing != Packing::None;
  if (isPacked)
    (source.packing == Packing::Rows ? matrix.rowsPerWord
                                     : matrix.columnsPerWord) =
        2 * matrix.wordBytes;
  if (matrix.offset >= bytes || !matrix.wordBytes ||
      getInfo(source.type).bits != (isPacked ? 4 : 8 * matrix.wordBytes) ||
      (source.packing == Packing::Awq && matrix.wordBytes != 4))
    return mismatch();
  return matrix;
}

void StoredMatrix::unpack(ArrayRef<uint8_t> bytes, uint8_t *to,
                          int64_t toStride) const {
  auto scatter = [&](auto getPlace) {
    for (int64_t byte = 0, end = bytes.size(); byte < end; ++byte) {
      to[getPlace(2 * byte)] = bytes[byte] & 15;
      to[getPlace(2 * byte + 1)] = bytes[byte] >> 4;
    }
  };
  if (source.packing == Packing::Columns)
    scatter([](int64_t nibble) { return nibble; });
  else if (source.packing == Packing::Awq)
    scatter([](int64_t nibble) {
      return (nibble & ~7) + (nibble & 3) * 2 + (nibble >> 2 & 1);
    });
  else
    scatter([&, shift = Log2_64(rowsPerWord)](int64_t nibble) {
      return (nibble & (rowsPerWord - 1)) * toStride + (nibble >> shift);
    });
}

Expected<Patch> StoredMatrix::read(Span rows, Span columns) const {
  if (rows.end > getRows() || columns.end > getColumns())
    return mismatch();
  rows = {rows.begin / rowsPerWord, int64_t(divideCeil(rows.end, rowsPerWord))};
  columns = {columns.begin / columnsPerWord,
             int64_t(divideCeil(columns.end, columnsPerWord))};
  int64_t width = columns.size() * columnsPerWord,
          lineBytes = columns.size() * wordBytes;
  Patch patch{{}, rows.begin * rowsPerWord, columns.begin * columnsPerWord};
  if (Error error =
          Tensor::create(source.type, {rows.size() * rowsPerWord, width})
              .moveInto(patch.values))
    return error;

  bool isPacked = source.packing != Packing::None;
  std::vector<uint8_t> packed(isPacked ? rows.size() * lineBytes : 0);
  MutableArrayRef<uint8_t> bytes =
      isPacked ? MutableArrayRef(packed) : patch.values.getBytes();
  int64_t rowsAtOnce = columns.size() == words ? rows.size() : 1;
  for (int64_t row = 0; row < rows.size(); row += rowsAtOnce)
    if (Error error = tensor.read(
            offset + ((rows.begin + row) * words + columns.begin) * wordBytes,
            bytes.slice(row * lineBytes, rowsAtOnce * lineBytes)))
      return error;
  for (int64_t row = 0; row < rows.size() && isPacked; ++row)
    unpack(bytes.slice(row * lineBytes, lineBytes),
           &patch.values.getBytes()[row * rowsPerWord * width], width);
  return patch;
}

//===----------------------------------------------------------------------===//
// --quantize
//===----------------------------------------------------------------------===//

static void copyInto(Tensor &whole, int64_t firstElement, const Tensor &part) {
  copy(part.getBytes(),
       &whole.getBytes()[firstElement * getByteWidth(part.getElementType())]);
}

/// Visits whole rows of the matrix as [outputs, inputs], a multiple of `unit`
/// at a time.
static Error forEachBand(const StoredMatrix &matrix, bool isTransposed,
                         Span outputs, int64_t unit,
                         function_ref<Error(Patch)> visit) {
  Span inputs = {0, isTransposed ? matrix.getColumns() : matrix.getRows()};
  int64_t step = alignTo(divideCeil(kCastElements, inputs.size()), unit);
  for (int64_t first = outputs.begin; first < outputs.end; first += step) {
    Span band = {first, std::min(first + step, outputs.end)};
    Expected<Patch> patch =
        isTransposed ? matrix.read(band, inputs) : matrix.read(inputs, band);
    if (!patch)
      return patch.takeError();
    if (!isTransposed)
      patch->transpose();
    if (Error error = visit(std::move(*patch)))
      return error;
  }
  return Error::success();
}

/// `outputs` of a part of the quantized matrix, as [outputs, inputs]. It casts
/// whole rows, so that every rank sees the same scales. `largest` caches the
/// matrix's amax, and is 0 at first.
static Expected<Patch> readCast(const StoredMatrix &matrix,
                                const Source &source, Span outputs,
                                Evaluator evaluate, float &largest) {
  const Cast &cast = *findCast(source.cast);
  int64_t allOutputs =
      source.transposed ? matrix.getRows() : matrix.getColumns();
  if (!getInfo(source.type).isFloat() || !matrix.getColumns())
    return mismatch();
  if (cast.globalRange && largest == 0)
    if (Error error = forEachBand(
            matrix, source.transposed, {0, allOutputs}, 1,
            [&](const Patch &band) {
              for (int64_t i : seq(band.values.getNumElements()))
                largest = std::max(largest, std::fabs(band.values.get(i)));
              return Error::success();
            }))
      return error;
  Tensor global(ElementType::F32, {1, 1});
  global.set(0, cast.globalRange && largest ? largest / cast.globalRange : 1);
  if (source.castPart == kCastGlobal)
    return Patch{global};

  // A row of the part stands for this many of the matrix.
  int64_t rowsEach = source.castPart == kCastScales ? cast.blockOut : 1;
  outputs = {int64_t(alignDown(outputs.begin * rowsEach, cast.blockOut)),
             std::min<int64_t>(alignTo(outputs.end * rowsEach, cast.blockOut),
                               allOutputs)};
  if (outputs.size() <= 0)
    return mismatch();
  Patch patch{{}, outputs.begin / rowsEach, 0};
  if (Error error = forEachBand(
          matrix, source.transposed, outputs, cast.blockOut,
          [&](Patch band) -> Error {
            std::string program = cast.writeProgram(band.values);
            std::vector<Tensor> tensors;
            tensors.push_back(std::move(band.values));
            if (cast.globalRange)
              tensors.push_back(global);
            if (Error error =
                    evaluate(program, std::move(tensors)).moveInto(tensors))
              return error;
            const Tensor &part = tensors[source.castPart];
            int64_t width = part.getShape()[1];
            if (band.row == outputs.begin)
              patch.values =
                  Tensor(part.getElementType(),
                         {countBlocks(outputs.size(), rowsEach), width});
            copyInto(patch.values, (band.row / rowsEach - patch.row) * width,
                     part);
            return Error::success();
          }))
    return error;
  return patch;
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

namespace {
/// `count` indices of an argument's axis, from `first` on.
struct Selection {
  Axis axis;
  int64_t first, count;

  int64_t operator[](int64_t index) const { return axis(first + index); }
  Span getSpan() const { return {(*this)[0], (*this)[count - 1] + 1}; }
  bool isDense() const { return axis.step == 1 && axis.divisor == 1; }
};
} // namespace

static Expected<Tensor> select(Patch patch, Selection rows, Selection columns) {
  ArrayRef<int64_t> shape = patch.values.getShape();
  if (rows.getSpan().end > patch.row + shape[0] ||
      columns.getSpan().end > patch.column + shape[1])
    return mismatch();
  if (rows.isDense() && columns.isDense() && shape[0] == rows.count &&
      shape[1] == columns.count)
    return std::move(patch.values);
  Expected<Tensor> result = Tensor::create(patch.values.getElementType(),
                                           {rows.count, columns.count});
  if (!result)
    return result;
  int64_t width = getByteWidth(result->getElementType()),
          run = columns.isDense() ? columns.count : 1;
  std::vector<int64_t> places;
  for (int64_t column = 0; column < columns.count; column += run)
    places.push_back((columns[column] - patch.column) * width);
  uint8_t *to = result->getBytes().data();
  for (int64_t row = 0; row < rows.count; ++row) {
    const uint8_t *line =
        &patch.values.getBytes()[(rows[row] - patch.row) * shape[1] * width];
    for (int64_t place : places)
      to = std::copy_n(line + place, run * width, to);
  }
  return result;
}

static Tensor convert(Tensor stored, Change change, ElementType type) {
  if (change == Change::None && stored.getElementType() == type)
    return stored;
  auto round = [&](float value) {
    return runtime::decode(type, runtime::encode(type, value));
  };
  Tensor result(type, stored.getShape());
  for (int64_t i : seq(result.getNumElements())) {
    float value = stored.get(i);
    // transformers rounds a weight when it loads it, and so before it adds 1.
    result.set(i, change == Change::PlusOne      ? round(value) + 1
                  : change == Change::Reciprocal ? 1 / value

                                                 : value);
  }
  return result;
}

static Expected<Tensor> makeTable(const Weight &weight, int64_t first,
                                  int64_t count) {
  const Rotations &rotations = *weight.rotations;
  int64_t pairs = rotations.frequencies.size();
  Expected<Tensor> table = Tensor::create(weight.type, {count, 2 * pairs});
  for (int64_t row = 0; table && row < count; ++row)
    for (int64_t pair = 0; pair < pairs; ++pair) {
      double angle = float(first + row) * float(rotations.frequencies[pair]);
      table->set(2 * row * pairs + pair,
                 float(std::cos(angle)) * float(rotations.factor));
      table->set((2 * row + 1) * pairs + pair,
                 float(std::sin(angle)) * float(rotations.factor));
    }
  return table;
}

Expected<Tensor> Loader::readLines(const Weight &weight, int64_t layer,
                                   int64_t expert, int64_t first,
                                   int64_t count) {
  if (weight.rotations)
    return makeTable(weight, first, count);
  const Source &source = *weight.source;
  expert += weight.firstExpert;
  std::string name = expand(source.tensor, layer, expert);
  Expected<runtime::StoredTensor> tensor = tensors.locate(name);
  if (!tensor)
    return tensor.takeError();
  auto atTensor = [&](Error error) {
    return runtime::inPlace("tensor '" + name + "'", std::move(error));
  };
  Expected<StoredMatrix> matrix =
      StoredMatrix::get(std::move(*tensor), source, expert);
  if (!matrix)
    return atTensor(matrix.takeError());

  Selection rows{source.rows, 0, weight.getRows()},
      columns{source.columns, 0, weight.getColumns()};
  Selection &lines = weight.layout.columnMajor ? columns : rows;
  lines.first = first;
  lines.count = count;
  // From here on, rows and columns are those of the patch.
  bool isTransposed = source.transposed || !source.cast.empty();
  if (isTransposed)
    std::swap(rows, columns);
  Expected<Patch> patch = source.cast.empty()
                              ? matrix->read(rows.getSpan(), columns.getSpan())
                              : readCast(*matrix, source, rows.getSpan(),
                                         evaluate, largest[{name, expert}]);
  if (!patch)
    return atTensor(patch.takeError());
  Expected<Tensor> values = select(std::move(*patch), rows, columns);
  if (!values)
    return atTensor(values.takeError());
  if (isTransposed != weight.layout.columnMajor)
    *values = values->transposed();
  return convert(std::move(*values), source.change, weight.type);
}

Expected<Tensor> Loader::read(const Weight &weight, int64_t layer) {
  Expected<Tensor> whole = Tensor::create(weight.type, weight.shape);
  bool isColumnMajor = weight.layout.columnMajor;
  for (int64_t expert = 0; whole && expert < weight.getExperts(); ++expert) {
    Expected<Tensor> lines =
        readLines(weight, layer, expert, 0,
                  isColumnMajor ? weight.getColumns() : weight.getRows());
    if (!lines)
      return lines;
    if (isColumnMajor)
      *lines = lines->transposed();
    copyInto(*whole, expert * lines->getNumElements(), *lines);
  }
  return whole;
}

Expected<Loader> Loader::open(StringRef checkpoint, Evaluator evaluate) {
  Expected<runtime::TensorFile> tensors = runtime::TensorFile::open(checkpoint);
  if (!tensors)
    return tensors.takeError();
  return Loader(std::move(*tensors), evaluate);
}

} // namespace kiln::importer
