//===- Model.h - A family with its config's numbers -----------------------===//

#ifndef KILN_LIB_IMPORTER_MODEL_H
#define KILN_LIB_IMPORTER_MODEL_H

#include "Family.h"
#include "kiln/Importer/Import.h"

namespace kiln::importer {

/// One RoPE. Only LongRoPE has a second table.
struct Rope {
  /// In the weights file.
  std::string name;
  int64_t positions = 1;
  std::vector<Rotations> tables;
};

struct Model {
  const Family *family = nullptr;
  StringRef type;
  int64_t layers = 0, hidden = 0;
  double epsilon = 0, branchFactor = 1;

  // These need a family with attention.
  int64_t heads = 0, kvHeads = 0, headSize = 0;
  bool qkvBias = false, outBias = false, qkNorm = false;
  std::vector<Rope> ropes;
  /// For each layer, an index of `ropes`.
  std::vector<size_t> ropeOfLayer;

  /// As `kernel.gated_act` spells it.
  StringRef activation;
  double gateLimit = 0, gateAlpha = 1;
  int64_t mlpWidth = 0;
  bool mlpBias = false;

  /// For each layer.
  std::vector<bool> hasExperts;
  int64_t experts = 0, top = 0, expertWidth = 0, sharedWidth = 0;
  int64_t groups = 1, keptGroups = 1;
  bool normalize = false;
  double routedFactor = 1;

  // These need `Options::head`.
  int64_t vocabulary = 0;
  bool isTied = false;
  double logitDivisor = 1, logitCap = 0;
};

/// Reads all that the family's layers depend on, and refuses or notes the keys
/// that are left. `config` is the text model's.
Model readModel(const Family &family, StringRef type, Settings &config,
                const Options &options);

/// Fills in `ropes` and `ropeOfLayer`. `positions` may be 0.
void readRopes(Model &model, Settings &config, int64_t positions);

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_MODEL_H
