//===- DriverAbiTest.cpp - The stub's view of the driver, against cuda.h --===//
//
// Everything is checked as this file compiles.
//
//===----------------------------------------------------------------------===//

#include "abi.h"
#include "driver.c" // NOLINT(bugprone-suspicious-include)

#include <cuda.h>
#include <type_traits>

static_assert(+KSTUB_CU_NOT_SUPPORTED == +CUDA_ERROR_NOT_SUPPORTED);
static_assert(+KSTUB_CU_DEVICE_SM_COUNT ==
              +CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(+KSTUB_CU_DEVICE_MAJOR ==
              +CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(+KSTUB_CU_DEVICE_MINOR ==
              +CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(+KSTUB_CU_DEVICE_MAX_SHARED_BYTES ==
              +CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(+KSTUB_CU_MAX_DYNAMIC_SHARED_BYTES ==
              +CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(+KSTUB_CU_PROGRAMMATIC_SERIALIZATION ==
              +CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(std::is_same_v<decltype(kiln_launch::stream), CUstream>);

static_assert(sizeof(kstub_tensor_map) == sizeof(CUtensorMap));
static_assert(alignof(kstub_tensor_map) >= alignof(CUtensorMap));
static_assert(sizeof(kstub_cu_attribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(kstub_cu_attribute, value.flag) ==
              offsetof(CUlaunchAttribute,
                       value.programmaticStreamSerializationAllowed));
static_assert(sizeof(kstub_cu_config) == sizeof(CUlaunchConfig));

#define SAME_PLACE(ours, theirs)                                               \
  static_assert(offsetof(kstub_cu_config, ours) ==                             \
                offsetof(CUlaunchConfig, theirs))
SAME_PLACE(grid, gridDimX);
SAME_PLACE(block, blockDimX);
SAME_PLACE(shared_bytes, sharedMemBytes);
SAME_PLACE(stream, hStream);
SAME_PLACE(attributes, attrs);
SAME_PLACE(attribute_count, numAttrs);

// The numbers that the conversion to C writes into a tensor map's call.
static_assert(CU_TENSOR_MAP_DATA_TYPE_UINT8 == 0 &&
              CU_TENSOR_MAP_DATA_TYPE_UINT16 == 1 &&
              CU_TENSOR_MAP_DATA_TYPE_UINT32 == 2 &&
              CU_TENSOR_MAP_DATA_TYPE_UINT64 == 4 &&
              CU_TENSOR_MAP_DATA_TYPE_FLOAT16 == 6 &&
              CU_TENSOR_MAP_DATA_TYPE_FLOAT32 == 7 &&
              CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 == 9);
static_assert(CU_TENSOR_MAP_SWIZZLE_32B == 1 &&
              CU_TENSOR_MAP_SWIZZLE_64B == 2 &&
              CU_TENSOR_MAP_SWIZZLE_128B == 3);
static_assert(CU_TENSOR_MAP_L2_PROMOTION_L2_64B == 1 &&
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B == 2 &&
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B == 3);
static_assert(CU_TENSOR_MAP_INTERLEAVE_NONE == 0 &&
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE == 0);

/// Whether the two are passed alike and, if they point to numbers, to like
/// ones.
template <typename A, typename B>
constexpr bool isAlike() {
  using PointeeA = std::remove_pointer_t<A>;
  using PointeeB = std::remove_pointer_t<B>;
  if constexpr (std::is_pointer_v<A> != std::is_pointer_v<B>)
    return false;
  else if constexpr (std::is_scalar_v<PointeeA> || std::is_scalar_v<PointeeB>)
    return sizeof(PointeeA) == sizeof(PointeeB);
  else
    return true;
}

template <typename... Ours, typename... Theirs>
constexpr bool takesTheSame(int (*)(Ours...), CUresult (*)(Theirs...)) {
  return (isAlike<Ours, Theirs>() && ...);
}

#define SAME_SIGNATURE(name, parameters)                                       \
  static_assert(                                                               \
      takesTheSame(decltype(kstub_driver.name)(), decltype (&(name))()));
KSTUB_DRIVER_FUNCTIONS(SAME_SIGNATURE)
SAME_SIGNATURE(cuDriverGetVersion, )
SAME_SIGNATURE(cuGetErrorName, )
SAME_SIGNATURE(cuStreamGetCtx_v2, )
