//===- shim.h - The part of PyTorch's stable C interface that we call -----===//
//
// PyTorch keeps these functions binary compatible from release to release.
// They are declared here and found at run time, so that one build, made
// without PyTorch, serves all releases.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TORCH_SHIM_H
#define KILN_TORCH_SHIM_H

#include <cstdint>

namespace shim {

using Tensor = struct OpaqueTensor *;
using Guard = struct OpaqueGuard *;
using Library = struct OpaqueLibrary *;

/// Takes its arguments from `stack`, and leaves its results there. A tensor is
/// a handle, which whoever takes it must delete.
using BoxedKernel = void (*)(uint64_t *stack, uint64_t numArguments,
                             uint64_t numResults);

// Each name follows "aoti_torch_". Those with parameters return 0 on success.
#define KILN_SHIM_FUNCTIONS(X)                                                 \
  X(device_type_cpu, ())                                                       \
  X(device_type_cuda, ())                                                      \
  X(get_device_type, (Tensor, int32_t *))                                      \
  X(get_device_index, (Tensor, int32_t *))                                     \
  X(get_dtype, (Tensor, int32_t *))                                            \
  X(get_dim, (Tensor, int64_t *))                                              \
  X(get_sizes, (Tensor, int64_t **))                                           \
  X(get_strides, (Tensor, int64_t **))                                         \
  X(get_data_ptr, (Tensor, void **))                                           \
  X(empty_strided,                                                             \
    (int64_t rank, const int64_t *sizes, const int64_t *strides,               \
     int32_t dtype, int32_t deviceType, int32_t device, Tensor *))             \
  X(delete_tensor_object, (Tensor))                                            \
  X(create_cuda_guard, (int32_t device, Guard *))                              \
  X(delete_cuda_guard, (Guard))                                                \
  X(get_current_cuda_stream, (int32_t device, void **))                        \
  X(library_init_impl, (const char *space, const char *key, const char *file,  \
                        uint32_t line, Library *))                             \
  X(library_impl, (Library, const char *name, BoxedKernel))

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KILN_DECLARE(name, parameters) inline int32_t(*name) parameters;
KILN_SHIM_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE

/// `find` gives a symbol's address.
inline void connect(void *(*find)(const char *)) {
#define KILN_FIND(name, parameters)                                            \
  name = reinterpret_cast<decltype(name)>(find("aoti_torch_" #name));
  KILN_SHIM_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
}

} // namespace shim

#endif // KILN_TORCH_SHIM_H
