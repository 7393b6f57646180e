//===- Entries.cpp - The entries of one layer -----------------------------===//

#include "Entries.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace llvm;

namespace kiln::importer {

static Draft finish(BlockWriter &writer, StringRef entry, const Twine &summary,
                    ArrayRef<Value> results, ArrayRef<StringRef> names) {
  Draft draft;
  draft.entry = entry;
  draft.summary = summary.str();
  draft.text = writer.finish(results, names);
  draft.weights = writer.getWeights();
  for (Weight &weight : draft.weights)
    if (weight.name.empty())
      weight.name = "layers.{layer}." + draft.entry + "." + weight.argument;
  return draft;
}

/// Ends a residual branch whose ranks' `sum`s add up. A norm does not
/// distribute over that sum, so it then goes into an entry of its own.
static std::vector<Draft> finishBranch(const Context &context,
                                       BlockWriter &writer, StringRef entry,
                                       StringRef summary, const Value &x,
                                       const Value &sum, StringRef norm) {
  auto addRest = [&](BlockWriter &writer, const Value &x, Value y,
                     bool hasResidual) {
    y = writer.addTimes(
        writer.addNorm(y, norm, "post_norm", context.model.hidden),
        context.model.branchFactor);
    return hasResidual ? writer.addElementwise("y", "arith.addf", {x, y}) : y;
  };
  if (norm.empty() || context.options.shard.ranks == 1)
    return {finish(writer, entry,
                   summary + (context.isFirstRank()
                                  ? ", and the residual."
                                  : ". Rank 0 adds the residual."),
                   addRest(writer, x, sum, context.isFirstRank()), {"y"})};

  context.verdict.note(formatv("this model normalises after the ranks' sum, so "
                               "give x and the sum of {0}'s y to {0}_finish",
                               entry));
  BlockWriter rest(context);
  Value input = rest.addInput("x", x.type),
        total = rest.addInput("sum", x.type);
  return {finish(writer, entry, summary + ", without the norm after it.", sum,
                 {"y"}),
          finish(rest, (entry + "_finish").str(),
                 "The norm of the sum of all ranks' " + entry +
                     ", and the residual.",
                 addRest(rest, input, total, true), {"y"})};
}

//===----------------------------------------------------------------------===//
// Around attention
//===----------------------------------------------------------------------===//

std::pair<Range, Range> getHeads(const Context &context) {
  const Model &model = context.model;
  auto [ranks, rank, byExperts] = context.options.shard;
  auto fits = [&](int64_t count) {
    return model.heads % count == 0 &&
           (model.kvHeads % count == 0 || count % model.kvHeads == 0);
  };
  if (!byExperts && fits(ranks))
    return {{model.heads / ranks * rank, model.heads / ranks},
            {model.kvHeads * rank / ranks,
             std::max<int64_t>(model.kvHeads / ranks, 1)}};
  if (!byExperts)
    context.verdict.refuse(
        "--tp {0} cannot share out {1} heads with {2} KV heads; it can be {3}",
        ranks, model.heads, model.kvHeads,
        make_filter_range(to_vector(seq<int64_t>(1, model.heads + 1)), fits));
  return {{0, model.heads}, {0, model.kvHeads}};
}

static Range getColumns(const Model &model, Range heads) {
  return {heads.start * model.headSize, heads.count * model.headSize};
}

static std::vector<Weight> getRopeTables(const Context &context) {
  const Model &model = context.model;
  const Rope &rope = model.ropes[model.ropeOfLayer[context.binder.layer]];
  std::vector<Weight> tables;
  for (const Rotations &rotations : rope.tables) {
    Weight &table = tables.emplace_back();
    table.argument = "rope_table";
    table.name = rope.name + (rotations.fromPosition ? ".long" : "");
    table.type = model.family->attention->wideRope ? ElementType::F32
                                                   : context.binder.getType();
    table.shape = {rope.positions, 2 * std::ssize(rotations.frequencies)};
    table.rotations = rotations;
  }
  return tables;
}

namespace {
struct Caches {
  Value slots, keys, values;
};
} // namespace

static std::optional<Caches> addCaches(const Context &context,
                                       BlockWriter &writer, int64_t heads) {
  const Options &options = context.options;
  if (!options.cachePages)
    return std::nullopt;
  Type cache{
      "cache",
      {options.cachePages, heads, options.pageTokens, context.model.headSize},
      context.binder.getType()};
  return Caches{
      writer.addInput("slots", {"positions", {kTokens}, ElementType::I64}),
      writer.addInput("keys", cache), writer.addInput("values", cache)};
}

static Value addCacheWrite(BlockWriter &writer, const Value &rows,
                           const Value &cache, const Value &slots) {
  std::string name = cache.name.substr(1);
  Value updated =
      writer.addOp("new_" + name, "kernel.cache_write $, $, $ heads_first",
                   {rows, cache, slots}, cache.type);
  updated.overwrites = name;
  return updated;
}

static Draft draftQkv(const Context &context) {
  const Model &model = context.model;
  const Attention &attention = *model.family->attention;
  BlockWriter writer(context);
  Value x = writer.addInput("x", context.getHidden());
  Value positions =
      writer.addInput("positions", {"positions", {kTokens}, ElementType::I64});
  auto [ownHeads, ownKvHeads] = getHeads(context);
  std::optional<Caches> caches = addCaches(context, writer, ownKvHeads.count);
  x = writer.addNorm(x, attention.norms.before, "norm", model.hidden);

  int64_t start = 0;
  std::vector<Value> results;
  for (std::string name : {"q", "k", "v"}) {
    bool isQ = name == "q", isNormed = model.qkNorm && name != "v";
    StringRef alias = isQ ? "q" : "kv";
    int64_t width = (isQ ? model.heads : model.kvHeads) * model.headSize;
    Range own = getColumns(model, isQ ? ownHeads : ownKvHeads), made = own;
    if (isNormed && attention.qkNormSpansHeads && own.count < width) {
      made = {0, width};
      context.verdict.note("this model normalises q and k over all heads, so "
                           "each rank computes all of them, and keeps its own");
    }
    Matrix matrix{.name = "self_attn." + name + "_proj.weight",
                  .inputs = model.hidden,
                  .outputs = width,
                  .hasBias = model.qkvBias};
    Range stored = made;
    if (!attention.joined.empty()) {
      matrix.name = attention.joined;
      matrix.outputs = (model.heads + 2 * model.kvHeads) * model.headSize;
      stored.start += std::exchange(start, start + width);
    }
    Value value = writer.addLinear(
        name, x,
        context.binder.bindLinear(matrix, {0, model.hidden}, stored,
                                  name + "_proj"),
        context.getRows(
            (made.count == own.count ? alias : "all_" + alias).str(),
            made.count));
    if (isNormed)
      value =
          writer.addNorm(value, "self_attn." + name + "_norm", name + "_norm",
                         attention.qkNormSpansHeads ? width : model.headSize);
    results.push_back(writer.addSlice(
        name + "_own", value, {own.start - made.start, own.count}, alias));
  }

  std::vector<Weight> tables = getRopeTables(context);
  Value table = writer.addWeight(tables.front());
  for (auto [name, value] :
       zip(ArrayRef<StringRef>{"q_rotated", "k_rotated"}, results))
    value =
        writer.addOp(name,
                     "kernel.rope $, $, $ head(" + Twine(model.headSize) + ")" +
                         (attention.wideRope ? "" : " round_products"),
                     {value, table, positions}, value.type);
  std::vector<StringRef> names = {"q", "k", "v"};
  if (caches) {
    results[1] = addCacheWrite(writer, results[1], caches->keys, caches->slots);
    results[2] =
        addCacheWrite(writer, results[2], caches->values, caches->slots);
    names = {"q", "new_keys", "new_values"};
  }
  Draft draft = finish(writer, "qkv",
                       "From the layer's input to attention's q, k and v. The "
                       "softmax scale is left to attention.",
                       results, names);
  append_range(draft.weights, drop_begin(tables));
  return draft;
}

static std::vector<Draft> draftAttentionOut(const Context &context) {
  const Model &model = context.model;
  Matrix matrix{.name = "self_attn.o_proj.weight",
                .inputs = model.heads * model.headSize,
                .outputs = model.hidden,
                .hasBias = model.outBias};
  Range own = getColumns(model, getHeads(context).first);
  BlockWriter writer(context);
  Value x = writer.addInput("x", context.getHidden());
  Value attended = writer.addInput("attended", context.getRows("q", own.count));
  if (context.options.shard.byExperts) {
    own = context.cut(
        own.count, std::lcm(context.binder.getBlock(matrix).first, int64_t(32)),
        "columns of attention");
    attended = writer.addSlice("attended_own", attended, own, "attended_own");
  }
  Linear linear =
      context.binder.bindLinear(matrix, own, {0, model.hidden}, "o_proj");
  if (!context.isFirstRank())
    linear.bias.reset();
  return finishBranch(context, writer, "attention_out",
                      "Attention's output projection", x,
                      writer.addLinear("out", attended, linear, x.type),
                      model.family->attention->norms.after);
}

//===----------------------------------------------------------------------===//
// Experts
//===----------------------------------------------------------------------===//

static Value addLogits(const Context &context, BlockWriter &writer,
                       const Value &x, StringRef router) {
  const Model &model = context.model;
  const Experts &experts = *model.family->experts;
  Linear linear = context.binder.bindLinear({.name = router.str(),
                                             .inputs = model.hidden,
                                             .outputs = model.experts,
                                             .staysPlain = true,
                                             .hasBias = experts.biases},
                                            {0, model.hidden},
                                            {0, model.experts}, "router");
  Type type = context.getRows("logits", model.experts);
  if (!experts.choiceBias.empty()) {
    type.element = ElementType::F32;
    if (linear.codes.source->type == ElementType::F32)
      linear.codes.type = ElementType::F32;
  }
  return writer.addLinear("logits", x, linear, type);
}

/// The ids and the weights.
static std::vector<Value> addRoute(const Context &context, BlockWriter &writer,
                                   const Value &logits) {
  const Model &model = context.model;
  const Experts &experts = *model.family->experts;
  std::vector<Value> operands = {logits};
  std::string text = "kernel.route $";
  if (!experts.choiceBias.empty()) {
    Weight bias = context.binder.bindVector(experts.choiceBias, model.experts,
                                            {0, model.experts}, "choice_bias");
    bias.type = ElementType::F32;
    operands.push_back(writer.addWeight(bias));
    text += " bias($)";
  }
  text += formatv(" top({0}) score({1})", model.top, experts.score);
  if (model.keptGroups < model.groups)
    text += formatv(" groups({0}, {1})", model.groups, model.keptGroups);
  if (model.normalize)
    text += " normalize";
  if (model.routedFactor != 1)
    text += " times(" + formatNumber(model.routedFactor) + ")";
  Type weights = context.getRows("weights", model.top);
  if (!experts.roundsWeights)
    weights.element = ElementType::F32;
  return writer.addOp({"ids", "weights"}, text, operands,
                      {Type{"ids", weights.shape, ElementType::I32}, weights});
}

static Value addSharedExpert(const Context &context, BlockWriter &writer,
                             const Value &x) {
  const Model &model = context.model;
  const Experts &experts = *model.family->experts;
  writer.addComment("The expert that every token takes.");
  Value y = writer.addMlp(x, {.names = experts.shared,
                              .width = model.sharedWidth,
                              .prefix = "shared_"});
  if (experts.sharedGate.empty())
    return y;
  Linear linear =
      context.binder.bindLinear({.name = experts.sharedGate.str(),
                                 .inputs = model.hidden,
                                 .outputs = 1,
                                 .staysPlain = true},
                                {0, model.hidden}, {0, 1}, "shared_router");
  Value share =
      writer.addLinear("shared_logit", x, linear, context.getRows("column", 1));
  share = writer.addOp("share", "kernel.activation $ kind(sigmoid)", share,
                       share.type);
  return writer.addElementwise(
      "shared", "arith.mulf",
      {writer.addBroadcast("share_all", share, y.type), y});
}

/// `expertText` is given the private function.
static Value addExperts(const Context &context, BlockWriter &writer,
                        const Value &x, std::string &expertText) {
  const Model &model = context.model;
  const Experts &experts = *model.family->experts;
  Binder &binder = context.binder;
  auto storage = find_if(experts.storage, [&](const Experts::Storage &storage) {
    return binder.isStored({.name = storage.experts.down.str()});
  });
  if (storage == experts.storage.end())
    storage = experts.storage.begin();
  bool byExperts = context.options.shard.byExperts;
  binder.experts = byExperts ? context.cut(model.experts, 1, "experts")
                             : Range{0, model.experts};

  writer.addComment("The router picks each token's experts.");
  std::vector<Value> routing =
      addRoute(context, writer, addLogits(context, writer, x, storage->router));

  BlockWriter expert(context, /*isOfOneExpert=*/true);
  expertText = expert.finish(
      expert.addMlp(expert.addInput("x", x.type), {.names = storage->experts,
                                                   .width = model.expertWidth,
                                                   .experts = model.experts,
                                                   .hasBias = experts.biases,
                                                   .isCut = !byExperts,
                                                   .prefix = "expert_"}));
  std::vector<Value> weights;
  std::string text = ("kernel.experts " + kExpertSymbol + "($").str();
  for (const Weight &weight : expert.getWeights()) {
    weights.push_back(writer.addWeight(weight));
    text += ", $";
  }
  text += ") ids($) weights($)";
  if (binder.experts.start)
    text += formatv(" first({0})", binder.experts.start);
  auto addMap = [&](const Value &rows, const Value &ids, const Value &factors) {
    return writer.addOp(
        "routed", text,
        to_vector(concat<const Value>(ArrayRef(rows), weights, ArrayRef(ids),
                                      ArrayRef(factors))),
        x.type);
  };
  if (!experts.scalesInput)
    return addMap(x, routing[0], routing[1]);

  writer.addComment("A weight scales its expert's input, and not the result.");
  // So each slot needs a call of its own, in which the others count for
  // nothing.
  std::vector<Value> factors = {routing[1]};
  Type column = context.getRows("column", 1);
  Value one = writer.addConstant("one", 1, column), zero;
  if (model.top > 1) {
    zero = writer.addConstant("zero", 0, column);
    factors = writer.addOp(std::vector<std::string>(model.top, "weight"),
                           "kernel.split $", routing[1],
                           std::vector(model.top, column));
  }
  std::optional<Value> sum;
  for (auto [slot, factor] : enumerate(factors)) {
    Value rows = writer.addElementwise(
        "weighted", "arith.mulf",
        {x, writer.addBroadcast("weight_all", factor, x.type)});
    std::vector<Value> mask(model.top, zero);
    mask[slot] = one;
    Value y =
        addMap(rows, routing[0],
               model.top == 1
                   ? one
                   : writer.addOp(
                         "mask",
                         "kernel.concat " +
                             join(std::vector<StringRef>(model.top, "$"), ", "),
                         mask, routing[1].type));
    sum =
        sum ? writer.addElementwise("routed_sum", "arith.addf", {*sum, y}) : y;
  }
  return *sum;
}

static std::vector<Draft> draftMlp(const Context &context) {
  const Model &model = context.model;
  const Family &family = *model.family;
  bool hasExperts = model.hasExperts[context.binder.layer];
  BlockWriter writer(context);
  Value x = writer.addInput("x", context.getHidden());
  Value normed =
      writer.addNorm(x, family.mlpNorms.before, "norm", model.hidden);
  std::string expertText;
  Value y = hasExperts ? addExperts(context, writer, normed, expertText)
                       : writer.addMlp(normed, {.names = family.mlp,
                                                .width = model.mlpWidth,
                                                .hasBias = model.mlpBias});
  if (hasExperts && model.sharedWidth)
    y = writer.addElementwise("mixed", "arith.addf",
                              {y, addSharedExpert(context, writer, normed)});
  std::vector<Draft> drafts =
      finishBranch(context, writer, "mlp",
                   hasExperts ? "The router with its experts" : "The MLP", x, y,
                   family.mlpNorms.after);
  drafts.front().kind = hasExperts ? "experts" : "dense";
  drafts.front().expertText = expertText;
  return drafts;
}

std::vector<Draft> draftLayer(const Context &context) {
  std::vector<Draft> drafts;
  if (context.model.family->attention) {
    drafts.push_back(draftQkv(context));
    append_range(drafts, draftAttentionOut(context));
  }
  append_range(drafts, draftMlp(context));
  return drafts;
}

//===----------------------------------------------------------------------===//
// The head
//===----------------------------------------------------------------------===//

Draft draftLogits(const Context &context, Weight &embedding) {
  const Model &model = context.model;
  Binder &binder = context.binder;
  std::string root = "/" + binder.getRoot().str();
  auto bind = [&](const std::string &name) {
    return binder.bindLinear({.name = name,
                              .inputs = model.hidden,
                              .outputs = model.vocabulary,
                              .staysPlain = true},
                             {0, model.hidden}, {0, model.vocabulary}, "head");
  };
  // As a column-major head, the table has a token's embedding on each line.
  Linear head = bind(root + "embed_tokens.weight");
  if (head.scales)
    context.verdict.refuse("--head needs embeddings that are not quantized");
  head.codes.name = "embedding";
  embedding = head.codes;
  if (!model.isTied)
    head =
        bind(root == "/language_model.model." ? "/language_model.lm_head.weight"
                                              : "/lm_head.weight");

  BlockWriter writer(context);
  Value x = writer.addInput("x", context.getHidden());
  Type type = {"vocabulary", {kTokens, model.vocabulary}, ElementType::F32};
  Value y = writer.addLinear(
      "logits", writer.addNorm(x, root + "norm", "norm", model.hidden), head,
      type);
  if (model.logitDivisor != 1)
    y = writer.addElementwise(
        "divided", "arith.divf",
        {y, writer.addConstant("divisor", model.logitDivisor, type)});
  if (model.logitCap) {
    Value cap = writer.addConstant("cap", model.logitCap, type);
    y = writer.addElementwise(
        "bent", "math.tanh",
        writer.addElementwise("share", "arith.divf", {y, cap}));
    y = writer.addElementwise("capped", "arith.mulf", {y, cap});
  }
  Draft draft = finish(writer, "logits",
                       "From the last layer's result to each token's logits.",
                       y, {"logits"});
  for (Weight &weight : draft.weights)
    if (StringRef name = weight.name; name.consume_front("layers.{layer}."))
      weight.name = name.str();
  return draft;
}

} // namespace kiln::importer
