//===- Model.cpp - A folder that kernel-import wrote ----------------------===//

#include "Model.h"

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Imported/Imported.h"

using namespace mlir;
using namespace kiln::importer;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;

namespace kiln {

Expected<Model> Model::open(StringRef folder, const Flags &flags) {
  Model model;
  if (Error error = Bindings::read(folder).moveInto(model.bindings))
    return error;
  if (flags.layer.getNumOccurrences())
    model.layer = flags.layer;
  if (!flags.entry.empty()) {
    Expected<const Entry &> entry =
        model.bindings.find(flags.entry, model.layer);
    if (!entry)
      return entry.takeError();
    model.function = entry->function;
  } else if (model.layer) {
    if (Error error = model.bindings.find("mlp", model.layer).takeError())
      return error;
  }

  StringRef checkpoint = flags.checkpoint.empty() ? model.bindings.checkpoint
                                                  : flags.checkpoint.getValue();
  if (!flags.weights.empty()) {
    if (Error error = WeightsFile::open(flags.weights, model.bindings)
                          .moveInto(model.file))
      return error;
  } else if (model.bindings.checkpoint.empty()) {
    // The tensors would have to pass the importer's checks.
    if (!checkpoint.empty() || (!flags.random && flags.bindings.empty()))
      return makeError("{0} was imported from a config alone; import it again "
                       "with its tensors, or make up weights with --random",
                       folder);
  } else if (!llvm::sys::fs::exists(checkpoint)) {
    return makeError("the checkpoint of {0} is not at {1}; say where it is "
                     "with --checkpoint DIR",
                     folder, checkpoint);
  } else if (Error error =
                 Loader::open(checkpoint, interpret).moveInto(model.loader)) {
    return error;
  }
  return model;
}

const Entry *Model::findEntry(StringRef name) const {
  for (const Entry &entry : bindings.entries)
    if (entry.function == name &&
        (!layer || llvm::is_contained(entry.layers, *layer) ||
         (function == name && entry.layers.empty())))
      return &entry;
  return nullptr;
}

Expected<Tensor> Model::read(const Entry &entry, const Weight &weight) {
  int64_t index =
      layer.value_or(entry.layers.empty() ? 0 : entry.layers.front());
  return file ? file->read(weight, index) : loader->read(weight, index);
}

Error Model::provideWeights(func::FuncOp function,
                            runner::ArgumentSource &source) {
  source.providers.clear();
  if (Error error = checkWeights(function, bindings))
    return error;
  const Entry &entry = *findEntry(function.getName());
  if (file || loader)
    for (const Weight &weight : entry.weights)
      source.providers.try_emplace(weight.argument,
                                   [&] { return read(entry, weight); });
  return Error::success();
}

Error Model::fitTable(reference::Call &call) {
  auto findArgument = [&](StringRef name) -> Tensor * {
    for (auto [index, tensor] : llvm::enumerate(call.arguments))
      if (kernel::getArgumentInfo(call.entry, index).name == name)
        return &tensor;
    return nullptr;
  };
  const Entry &entry = *findEntry(call.entry.getName());
  const Tensor *positions = findArgument("positions");
  for (const Weight &weight : entry.weights) {
    Tensor *table = findArgument(weight.argument);
    if (!weight.rotations || !table || !positions ||
        !getInfo(positions->getElementType()).isIndex())
      continue;
    int64_t last = 0;
    for (int64_t row : llvm::seq(positions->getNumElements())) {
      int64_t position = positions->getInteger(row);
      if (position < 0 || position >= weight.getRows())
        return makeError("position {0} is not among the {1} of RoPE's table; "
                         "kernel-import --positions makes a longer one",
                         position, weight.getRows());
      last = std::max(last, position);
    }
    int64_t from = weight.rotations->fromPosition;
    if (from && last >= from && (file || loader))
      if (Error error = read(entry, weight).moveInto(*table))
        return error;
  }
  return Error::success();
}

} // namespace kiln
