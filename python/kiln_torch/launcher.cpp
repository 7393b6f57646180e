//===- launcher.cpp - The dispatcher's kernel for every entry -------------===//
//
// Checks a call's tensors, allocates its results and workspace, and calls the
// bundle's stub, all without Python. launcher.py mirrors the structs.
//
// A boxed kernel has no state, so each operator's last argument is its entry's
// id, which the schema supplies as a default.
//
//===----------------------------------------------------------------------===//

#include "shim.h"
#include "staging.h"

#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

constexpr int64_t dynamicSize = -1;
constexpr int32_t currentDevice = -1;
constexpr int errorNoContext = 4;
/// A bit of an id. With it, any leading dimensions stand for a matrix's m rows.
constexpr uint64_t foldsRows = uint64_t{1} << 60;

/// kiln_launch.
struct Launch {
  void *stream, *workspace;
  size_t workspaceSize;
  uint32_t flags, maxSms;
  uint64_t reserved[4];
};

/// signature.py states these rules again, for tensors of symbolic sizes.
struct Buffer {
  const char *place;
  const int64_t *shape;
  int64_t rank, divisor, unit, pad, packing, elementBytes;
  /// For the result of a `cache_write`, the argument that it overwrites, or -1.
  int64_t cache;
  int32_t dtype, otherDtype;
  bool columnMajor, strided;

  int64_t getLeadingAxis() const {
    return std::max<int64_t>(rank - (columnMajor ? 1 : 2), 0);
  }
  bool hasPlainRows() const {
    return rank == 2 && shape[0] == dynamicSize && divisor == 1 && unit == 1 &&
           !columnMajor && !strided;
  }
};

struct Entry {
  int (*callPacked)(const Launch *, void *const *, const int64_t *);
  size_t (*getWorkspaceSize)(int64_t);
  const char *(*getLastError)();
  const Launch *options;
  const Buffer *buffers, *workspace;
  int64_t numArguments, numBuffers, numCaches;
  /// The argument and axis that tell m, or -1.
  int64_t rowsBuffer, rowsAxis;
  bool dynamic;
  /// Null, unless the entry runs on the simulator and so takes CPU tensors.
  const staging::Simulator *simulator;
};

struct Device {
  int32_t type, index;
};

std::shared_mutex entriesLock;
std::unordered_map<uint64_t, const Entry *> entries;

const Entry &findEntry(uint64_t id) {
  std::shared_lock lock(entriesLock);
  auto found = entries.find(id);
  if (found == entries.end())
    throw std::runtime_error("no entry has this id; leave out 'entry'");
  return *found->second;
}

struct Release {
  void operator()(shim::Tensor tensor) const {
    shim::delete_tensor_object(tensor);
  }
  void operator()(shim::Guard guard) const { shim::delete_cuda_guard(guard); }
};
using Tensor = std::unique_ptr<shim::OpaqueTensor, Release>;
using Guard = std::unique_ptr<shim::OpaqueGuard, Release>;

void require(bool condition, const Buffer &buffer, const char *otherwise) {
  if (!condition)
    throw std::runtime_error(std::string(buffer.place) + " " + otherwise);
}

template <typename T>
T read(int32_t (*get)(shim::Tensor, T *), const Tensor &tensor,
       const Buffer &buffer) {
  T value{};
  require(get(tensor.get(), &value) == 0, buffer, "is not a dense tensor");
  return value;
}

int64_t ceilDiv(int64_t size, int64_t divisor) {
  return (size + divisor - 1) / divisor;
}

/// A buffer's shape at m, and the tightest strides that its layout allows.
struct Form {
  std::vector<int64_t> shape, strides;

  void assign(const Buffer &buffer, int64_t m) {
    shape.assign(buffer.shape, buffer.shape + buffer.rank);
    std::replace(shape.begin(), shape.end(), dynamicSize,
                 ceilDiv(m, buffer.divisor) * buffer.unit);
    strides.resize(buffer.rank);
    for (int64_t i = 0, step = 1, pad = buffer.pad; i < buffer.rank; ++i) {
      int64_t axis =
          buffer.rank - 1 - (buffer.columnMajor && i < 2 ? 1 - i : i);
      strides[axis] = step;
      step *= ceilDiv(shape[axis], pad) * pad;
      pad = 1;
    }
  }

  /// `matrix`, with `leading` in place of its rows.
  void unfold(const Form &matrix, const std::vector<int64_t> &leading) {
    shape = leading;
    shape.push_back(matrix.shape[1]);
    strides.assign(shape.size(), 1);
    int64_t step = matrix.strides[0];
    for (size_t axis = leading.size(); axis-- > 0;) {
      strides[axis] = step;
      step *= std::max<int64_t>(shape[axis], 1);
    }
  }

  int64_t getRank() const { return static_cast<int64_t>(shape.size()); }

  /// Of a tensor at `start`. Only matrices can have gaps between its lines.
  staging::Lines getLines(const Buffer &buffer, void *start) const {
    int64_t elements = 1;
    for (int64_t size : shape)
      elements *= size;
    int64_t axis = buffer.getLeadingAxis();
    int64_t count = buffer.rank == 2   ? shape[axis]
                    : buffer.rank == 3 ? shape[0] * shape[axis]
                                       : 1;
    count = elements != 0 ? count : 1;
    return {static_cast<char *>(start), static_cast<size_t>(count),
            static_cast<size_t>(elements / count * buffer.elementBytes),
            static_cast<size_t>(strides[axis] * buffer.elementBytes)};
  }
};

/// Refuses a tensor that lacks `form`, which takes on a wider leading stride.
void check(const Tensor &tensor, const Buffer &buffer, Device device,
           Form &form) {
  require(read(shim::get_device_type, tensor, buffer) == device.type &&
              read(shim::get_device_index, tensor, buffer) == device.index,
          buffer, "is on the wrong device");
  int32_t dtype = read(shim::get_dtype, tensor, buffer);
  require(dtype == buffer.dtype || dtype == buffer.otherDtype, buffer,
          "has the wrong type");
  require(read(shim::get_dim, tensor, buffer) == form.getRank() &&
              std::equal(form.shape.begin(), form.shape.end(),
                         read(shim::get_sizes, tensor, buffer)),
          buffer, "has the wrong shape");
  // PyTorch gives any stride to an empty tensor, and along a size of 1.
  if (std::count(form.shape.begin(), form.shape.end(), 0) != 0)
    return;
  const int64_t *strides = read(shim::get_strides, tensor, buffer);
  if (buffer.strided) {
    // A batch's matrices follow each other with no gap.
    int64_t axis = buffer.getLeadingAxis(), lines = form.shape[axis];
    int64_t told = lines != 1 ? axis : 0;
    if (form.shape[told] != 1)
      form.strides[axis] = std::max(form.strides[axis], strides[told]);
    if (buffer.rank == 3)
      form.strides[0] = form.strides[axis] * lines;
  }
  for (int64_t axis = 0; axis < form.getRank(); ++axis)
    require(form.shape[axis] == 1 || strides[axis] == form.strides[axis],
            buffer, "has the wrong strides");
}

Tensor allocate(const Buffer &buffer, Device device, const Form &form) {
  // PyTorch's C interface logs the cause and keeps it. entry.py finds it again.
  shim::Tensor tensor = nullptr;
  require(shim::empty_strided(form.getRank(), form.shape.data(),
                              form.strides.data(), buffer.dtype, device.type,
                              device.index, &tensor) == 0,
          buffer, "cannot be allocated");
  return Tensor(tensor);
}

int64_t inferRows(const Entry &entry, const std::vector<Tensor> &tensors) {
  if (entry.rowsBuffer < 0)
    return 0;
  const Buffer &buffer = entry.buffers[entry.rowsBuffer];
  const Tensor &tensor = tensors[entry.rowsBuffer];
  require(read(shim::get_dim, tensor, buffer) == buffer.rank, buffer,
          "has the wrong shape");
  return read(shim::get_sizes, tensor, buffer)[entry.rowsAxis] / buffer.unit *
         buffer.divisor;
}

/// All sizes of the first argument but its last.
std::vector<int64_t> readLeading(const Entry &entry, const Tensor &first) {
  const Buffer &buffer = entry.buffers[0];
  int64_t rank = read(shim::get_dim, first, buffer);
  require(rank > 0 && buffer.hasPlainRows(), buffer, "has no rows to fold");
  const int64_t *sizes = read(shim::get_sizes, first, buffer);
  return {sizes, sizes + rank - 1};
}

/// PyTorch gives a thread, such as autograd's, its context only at the thread's
/// first call into CUDA. PyTorch's own reference keeps the context alive.
bool enterPrimaryContext(int32_t device) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver)
    return false;
  auto call = [&](const char *name, auto... arguments) {
    using Function = int (*)(decltype(arguments)...);
    auto function = reinterpret_cast<Function>(dlsym(driver, name));
    return function && function(arguments...) == 0;
  };
  void *context = nullptr;
  bool entered = call("cuDevicePrimaryCtxRetain", &context, device) &&
                 call("cuCtxSetCurrent", context);
  if (context)
    call("cuDevicePrimaryCtxRelease_v2", device);
  dlclose(driver);
  return entered;
}

void launch(const Entry &entry, Device device, int64_t m, void *const *pointers,
            const int64_t *sizes) {
  Launch launch = *entry.options;
  shim::Guard handle = nullptr;
  bool entered = shim::create_cuda_guard(device.index, &handle) == 0;
  Guard guard(handle);
  if (!entered ||
      shim::get_current_cuda_stream(device.index, &launch.stream) != 0)
    throw std::runtime_error("PyTorch cannot use cuda:" +
                             std::to_string(device.index));

  // The caching allocator hands freed memory only to later work on this stream.
  Tensor workspace;
  launch.workspaceSize = entry.getWorkspaceSize(m);
  if (auto bytes = static_cast<int64_t>(launch.workspaceSize)) {
    workspace = allocate(*entry.workspace, device, {{bytes}, {1}});
    launch.workspace = read(shim::get_data_ptr, workspace, *entry.workspace);
  }

  int status = entry.callPacked(&launch, pointers, sizes);
  if (status == errorNoContext && enterPrimaryContext(device.index))
    status = entry.callPacked(&launch, pointers, sizes);
  if (status != 0)
    throw std::runtime_error(entry.getLastError());
}

void simulate(const Entry &entry, int64_t m,
              const std::vector<staging::Lines> &tensors,
              const int64_t *sizes) {
  staging::Call call(*entry.simulator);
  std::vector<void *> pointers = call.upload(tensors, entry.numArguments);
  Launch launch = *entry.options;
  launch.workspaceSize = entry.getWorkspaceSize(m);
  if (launch.workspaceSize != 0)
    launch.workspace = call.allocate(launch.workspaceSize);
  if (entry.callPacked(&launch, pointers.data(), sizes) != 0)
    throw std::runtime_error(entry.getLastError());
  call.download(tensors, pointers, entry.numArguments);
}

/// The stack holds the entry's arguments, either all its results or none, and
/// its id. If the operator returns too few, the caches are updated in place.
void run(uint64_t *stack, uint64_t numArguments, uint64_t numResults) {
  size_t numGiven = numArguments - 1;
  std::vector<Tensor> tensors;
  tensors.reserve(numGiven + numResults);
  for (size_t i = 0; i < numGiven; ++i)
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    tensors.emplace_back(reinterpret_cast<shim::Tensor>(stack[i]));
  const Entry &entry = findEntry(stack[numGiven] & ~foldsRows);
  bool folds = (stack[numGiven] & foldsRows) != 0 && numGiven != 0;
  int64_t numUpdated =
      entry.numBuffers - static_cast<int64_t>(numGiven + numResults);
  if ((numUpdated != 0 &&
       (numUpdated != entry.numCaches ||
        entry.numArguments != static_cast<int64_t>(numGiven))) ||
      entry.rowsBuffer >= static_cast<int64_t>(numGiven))
    throw std::runtime_error("this id is another entry's; leave out 'entry'");

  std::vector<int64_t> leading;
  if (folds)
    leading = readLeading(entry, tensors[0]);
  int64_t m = folds ? std::accumulate(leading.begin(), leading.end(),
                                      int64_t{1}, std::multiplies<>())
                    : inferRows(entry, tensors);
  Device device{entry.simulator ? shim::device_type_cpu()
                                : shim::device_type_cuda(),
                currentDevice};
  std::vector<staging::Lines> staged;
  std::vector<void *> pointers(entry.numBuffers);
  std::vector<int64_t> sizes(entry.dynamic ? 1 : 0, m);
  Form form, unfolded;
  for (size_t i = 0; i < pointers.size(); ++i) {
    const Buffer &buffer = entry.buffers[i];
    form.assign(buffer, m);
    bool isFolded = folds && buffer.hasPlainRows();
    if (isFolded)
      unfolded.unfold(form, leading);
    Form &ofTensor = isFolded ? unfolded : form;
    bool isUpdated = numUpdated != 0 && buffer.cache >= 0;
    bool isNew = i >= numGiven && !isUpdated;
    const Tensor &tensor =
        isNew ? tensors.emplace_back(allocate(buffer, device, ofTensor))
              : tensors[isUpdated ? buffer.cache : i];
    if (i == 0)
      device.index = read(shim::get_device_index, tensor, buffer);
    if (!isNew)
      check(tensor, buffer, device, ofTensor);
    pointers[i] = read(shim::get_data_ptr, tensor, buffer);
    if (buffer.strided)
      sizes.push_back(form.strides[buffer.getLeadingAxis()] * buffer.packing);
    if (entry.simulator)
      staged.push_back(form.getLines(buffer, pointers[i]));
  }
  if (entry.simulator)
    simulate(entry, m, staged, sizes.data());
  else
    launch(entry, device, m, pointers.data(), sizes.data());

  for (size_t i = 0; i < numResults; ++i)
    stack[i] = reinterpret_cast<uint64_t>(tensors[numGiven + i].release());
}

} // namespace

extern "C" {

void kilnTorchConnect(void *(*find)(const char *)) { shim::connect(find); }

/// `entry` must live as long as the process.
void kilnTorchAddEntry(uint64_t id, const void *entry) {
  std::unique_lock lock(entriesLock);
  entries[id] = static_cast<const Entry *>(entry);
}

/// Makes this the kernel of an operator, on every device so that it can refuse
/// a wrong one by name. Returns 0 on success.
int32_t kilnTorchImplement(const char *space, const char *name) {
  shim::Library library = nullptr;
  int32_t status = shim::library_init_impl(space, "CompositeExplicitAutograd",
                                           __FILE__, __LINE__, &library);
  return status != 0 ? status : shim::library_impl(library, name, run);
}
}
