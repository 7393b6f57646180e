//===- Bundle.cpp - From a program to the files that a user gets ----------===//

#include "kiln/Target/Bundle.h"

#include "Contents.h"
#include "Files.h"
#include "Kernels.h"
#include "Names.h"
#include "Spills.h"
#include "kiln/Conversion/LaunchToEmitC.h"
#include "kiln/Support/PlanLimits.h"
#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/Cpp/CppEmitter.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::target;

/// With a target and a kernel's name, it must fit a file name's 255 bytes.
static constexpr size_t kMaxStemBytes = 100;

static LogicalResult report(MLIRContext *context, llvm::Error error) {
  if (!error)
    return success();
  return emitError(UnknownLoc::get(context), toString(std::move(error)));
}

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

/// The most that any path through `region` plans, without its routines.
static PlanSize measurePlan(Region &region) {
  PlanSize size;
  for (Operation &op : region.getOps()) {
    if (auto kernel = dyn_cast<launch::KernelOp>(op))
      size += {1, static_cast<int64_t>(kernel.getArgs().size()), 0};
    else if (isa<launch::TensorMapOp>(op))
      ++size.tensorMaps;
    else if (auto branch = dyn_cast<scf::IfOp>(op))
      size += PlanSize::max(measurePlan(branch.getThenRegion()),
                            measurePlan(branch.getElseRegion()));
  }
  return size;
}

/// All of a body but its workspace.
static Body measureBody(launch::EntryOp entry, const SymbolTable &symbols) {
  PlanSize batch = measurePlan(entry.getBodyRegion());
  Body body = {{}, batch.launches, batch};
  for (auto [index, call] : llvm::enumerate(entry.getOps<launch::CallOp>())) {
    if (index % limits::kBatchRoutines == 0)
      batch = {};
    PlanSize own = measurePlan(
        symbols.lookup<launch::RoutineOp>(call.getCallee()).getBodyRegion());
    batch += own;
    body.launches += own.launches;
    body.batch = PlanSize::max(body.batch, batch);
  }
  return body;
}

static bool fitsInMemory(const launch::Buffer &buffer) {
  std::optional<int64_t> bytes = buffer.getElementBytes();
  for (int64_t size : buffer.type.getShape())
    if (bytes && size > 0)
      bytes = llvm::checkedMul(*bytes, size);
  if (bytes)
    bytes = llvm::checkedMul(*bytes, buffer.pad);
  return bytes && *bytes <= kMaxBufferBytes;
}

static LogicalResult checkLimits(launch::EntryOp op, const Body &body) {
  auto refuse = [&] {
    return emitError(op.getLoc()) << "'" << op.getName() << "' ";
  };
  for (const launch::Buffer &buffer : op.getBufferList())
    if (!fitsInMemory(buffer))
      return refuse() << "has a buffer '" << buffer.name.getValue()
                      << "' of more than 2^48 bytes, which is the limit";
  for (auto [count, limit, noun] :
       {std::tuple{int64_t(op.getBuffers().size()), limits::kPlanBuffers,
                   "buffers"},
        {body.launches, limits::kPlanLaunches, "launches"},
        {body.batch.parameters, limits::kBatchParameters, "kernel parameters"},
        {body.batch.tensorMaps, limits::kBatchTensorMaps, "tensor maps"}})
    if (count > limit)
      return refuse() << "needs " << count << " " << noun
                      << " in one call, but the limit is " << limit
                      << "; split the function";
  return success();
}

/// Whether a caller sees the same buffer, alignments aside.
static bool isSameToCaller(const launch::Buffer &a, launch::Buffer b) {
  b.align = a.align;
  b.leadingAlign = a.leadingAlign;
  return a == b;
}

/// Adds one target's lowering of an entry.
static LogicalResult addBody(launch::EntryOp op, Body body, Entry &entry) {
  std::vector<launch::Buffer> buffers;
  for (const launch::Buffer &buffer : op.getBufferList())
    (buffer.role == launch::Role::Workspace ? body.workspace : buffers)
        .push_back(buffer);

  if (entry.bodies.empty()) {
    entry.name = op.getName();
    entry.location = op.getLoc();
    entry.buffers = buffers;
    entry.flops = op.getFlops();
    entry.flopsPerRow = op.getFlopsPerRow();
    entry.experts = op->getAttrOfType<ArrayAttr>(launch::kExpertsAttrName);
    entry.isBatchInvariant = op->hasAttr(launch::kBatchInvariantAttrName);
  }
  if (entry.name != op.getName() ||
      !llvm::equal(entry.buffers, buffers, isSameToCaller))
    return op.emitOpError("has another signature for an earlier target");
  for (auto [all, own] : llvm::zip_equal(entry.buffers, buffers)) {
    all.align = std::max(all.align, own.align);
    all.leadingAlign = std::max(all.leadingAlign, own.leadingAlign);
  }
  entry.bodies.push_back(std::move(body));
  return success();
}

static LogicalResult addBodies(ModuleOp module, Contents &contents) {
  auto ops = llvm::to_vector(module.getOps<launch::EntryOp>());
  if (ops.empty())
    return emitError(module.getLoc(),
                     "there is nothing to compile: each public 'func.func' "
                     "becomes an entry point, and this program has none");
  if (contents.entries.empty())
    contents.entries.resize(ops.size());
  if (contents.entries.size() != ops.size())
    return emitError(module.getLoc(), "the targets have different entries");
  SymbolTable symbols(module);
  for (auto [op, entry] : llvm::zip_equal(ops, contents.entries))
    if (failed(addBody(op, measureBody(op, symbols), entry)))
      return failure();
  return success();
}

static void nameFunctions(Contents &contents, StringRef prefix) {
  NameScope scope(NameScope::Kind::Functions);
  contents.symbol = scope.claim(contents.stem, contents.getSuffixes());
  std::vector<std::string> wanted;
  wanted.reserve(contents.entries.size());
  for (const Entry &entry : contents.entries)
    wanted.push_back(prefix.str() + entry.name);
  std::vector<std::string> symbols =
      scope.claimAll(wanted, {"", kPackedSuffix, kWorkspaceSizeSuffix});
  for (auto [entry, name, symbol] :
       llvm::zip_equal(contents.entries, wanted, symbols)) {
    entry.symbol = symbol;
    if (symbol != name && !contents.simulated)
      emitWarning(entry.location)
          << "'" << name << "' is not a free identifier in C, so the entry "
          << "point is named '" << symbol << "'";
  }
}

//===----------------------------------------------------------------------===//
// Targets
//===----------------------------------------------------------------------===//

static bool isLowered(ModuleOp module) {
  return module.getOps<func::FuncOp>().empty() &&
         !module.getOps<launch::EntryOp>().empty() &&
         !collectKernels(module).empty();
}

static LogicalResult lower(ModuleOp module, const LoweringOptions &options) {
  PassManager pm(module.getContext());
  buildLoweringPipeline(pm, options);
  if (!isLowered(module) && failed(pm.run(module)))
    return failure();
  SymbolTable symbols(module);
  for (auto op : module.getOps<launch::EntryOp>())
    if (failed(checkLimits(op, measureBody(op, symbols))))
      return failure();
  return success();
}

static LogicalResult compileTarget(ModuleOp program,
                                   const BundleOptions &options,
                                   const Ptxas *ptxas, Progress &progress,
                                   Contents &contents, Target &target) {
  Assembled assembled;
  auto compile = [&](ArrayRef<Attribute> avoid, Attempt &attempt) {
    LoweringOptions lowering = options.lowering;
    lowering.target = target.gpu->name;
    lowering.avoid = avoid;
    progress.begin(target.gpu->name + (avoid.empty()
                                           ? ": scheduling and lowering"
                                           : ": replacing kernels that spill"));
    attempt.module = program.clone();
    attempt.target = target;
    return success(
        succeeded(lower(*attempt.module, lowering)) &&
        succeeded(compileKernels(*attempt.module, options, ptxas, progress,
                                 assembled, attempt.target)));
  };
  // A lowered program has made its choices.
  FailureOr<Attempt> kept =
      avoidSpills(*program.getContext(), !isLowered(program), compile);
  if (failed(kept) || failed(addBodies(*kept->module, contents)))
    return failure();
  OwningOpRef<ModuleOp> module = std::move(kept->module);
  target = std::move(kept->target);
  program.getContext()->loadDialect<emitc::EmitCDialect>();
  if (failed(convertLaunchToEmitC(*module, target.getPlanPrefix())))
    return failure();
  llvm::raw_string_ostream os(target.plans);
  return emitc::translateToCpp(*module, os);
}

static llvm::Error checkOptions(const BundleOptions &options) {
  std::string stem = options.prefix + options.stem;
  if (!llvm::all_of(options.prefix,
                    [](char c) { return llvm::isAlnum(c) || c == '_'; }) ||
      (!options.prefix.empty() && !llvm::isAlpha(options.prefix.front())))
    return llvm::createStringError(
        "the prefix '" + Twine(options.prefix) +
        "' cannot begin a C name; use a letter, and then letters, digits or "
        "'_'");
  if (stem.empty() || stem.size() > kMaxStemBytes ||
      !llvm::json::isUTF8(stem) || StringRef(stem).contains('/'))
    return llvm::createStringError(
        "'" + Twine(stem) +
        "' cannot name a bundle; rename the file so that, " +
        "with the prefix, it has 1 to " + Twine(kMaxStemBytes) +
        " bytes of UTF-8");
  if (options.simulate && options.emitPtx)
    return llvm::createStringError(
        "a simulated bundle has no PTX; ask for one or the other");
  return llvm::Error::success();
}

static llvm::Error addTargets(ArrayRef<std::string> names, Contents &contents) {
  if (names.empty())
    return llvm::createStringError(
        "there is no target; give --target one or more of " +
        llvm::join(llvm::map_range(getKnownGpus(), std::mem_fn(&Gpu::name)),
                   ", "));
  for (StringRef name : names) {
    llvm::Expected<const Gpu &> gpu = findGpu(name);
    if (!gpu)
      return gpu.takeError();
    if (llvm::none_of(contents.targets,
                      [&](const Target &other) { return other.gpu == &*gpu; }))
      contents.targets.emplace_back().gpu = &*gpu;
  }
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

static llvm::Error addKernelFiles(const Contents &contents, bool withPtx,
                                  StagedFiles &files) {
  for (const Target &target : contents.targets) {
    for (const Kernel &kernel : target.kernels) {
      if (llvm::Error error =
              files.add(contents.getKernelFile(target, kernel, ".cubin"),
                        kernel.assembly.cubin))
        return error;
      if (!withPtx)
        continue;
      if (llvm::Error error = files.add(
              contents.getKernelFile(target, kernel, ".ptx"), kernel.ptx))
        return error;
    }
  }
  return llvm::Error::success();
}

static llvm::Expected<BundleFiles> writeFiles(const Contents &contents,
                                              const BundleOptions &options) {
  const std::string &stem = contents.stem;
  std::string header = stem + ".h", source = stem + ".c";
  std::string manifest = stem + ".json";
  std::string library = options.emitShared ? stem + ".so" : "";
  llvm::Expected<StagedFiles> files = StagedFiles::create(options.directory);
  if (!files)
    return files.takeError();
  if (contents.hasCubinFiles)
    if (llvm::Error error = addKernelFiles(contents, options.emitPtx, *files))
      return error;
  if (llvm::Error error = files->add(header, writeHeader(contents)))
    return error;
  if (llvm::Error error = files->add(
          source, (options.observable ? "#define KSTUB_OBSERVABLE\n" : "") +
                      writeStub(contents)))
    return error;
  if (options.emitShared)
    if (llvm::Error error = buildSharedLibrary(
            files->getStagedPath(source), files->reserve(library),
            options.optimizeShared && !contents.simulated))
      return error;
  // The manifest goes last: whoever sees a new one sees all of its files.
  if (llvm::Error error = files->add(
          manifest, writeManifest(contents, files->getNames(), library)))
    return error;

  // An earlier bundle's cubins or library would pass for part of this one.
  auto listEarlier = [&] {
    std::vector<std::string> earlier =
        readManifestFiles(files->getFinalPath(manifest));
    llvm::erase_if(earlier, [&](StringRef name) {
      return !name.starts_with(stem + ".") || name.contains('/') ||
             !(name.ends_with(".cubin") || name.ends_with(".ptx") ||
               name == stem + ".so");
    });
    return earlier;
  };
  if (llvm::Error error = files->commit(options.inputs, listEarlier))
    return error;
  return BundleFiles{files->getFinalPath(header), files->getFinalPath(source),
                     files->getFinalPath(manifest),
                     library.empty() ? "" : files->getFinalPath(library)};
}

FailureOr<BundleFiles> kiln::compileBundle(ModuleOp program,
                                           const BundleOptions &options) {
  MLIRContext *context = program.getContext();
  Contents contents;
  contents.stem = options.prefix + options.stem;
  contents.simulated = options.simulate;
  contents.hasCubinFiles = !options.simulate && options.emitCubins;
  if (failed(report(context, checkOptions(options))) ||
      failed(report(context, addTargets(options.targets, contents))))
    return failure();

  std::optional<Ptxas> ptxas;
  if (!options.simulate) {
    if (failed(report(context, Ptxas::find(options.ptxas).moveInto(ptxas))))
      return failure();
    contents.cudaMajor = ptxas->getCudaMajor();
    for (const Target &target : contents.targets)
      if (contents.cudaMajor < target.gpu->firstCuda)
        return emitError(UnknownLoc::get(context))
               << target.gpu->name << " needs the ptxas of CUDA "
               << target.gpu->firstCuda
               << ".0 or later, and this one is of CUDA " << contents.cudaMajor
               << "; name another with --ptxas or KILN_PTXAS";
  }
  Progress progress(*context);
  for (Target &target : contents.targets)
    if (failed(compileTarget(program, options, ptxas ? &*ptxas : nullptr,
                             progress, contents, target)))
      return failure();
  nameFunctions(contents, options.prefix);

  progress.begin(options.emitShared ? "building the shared library"
                                    : "writing the files");
  BundleFiles files;
  if (failed(report(context, writeFiles(contents, options).moveInto(files))))
    return failure();
  return files;
}
