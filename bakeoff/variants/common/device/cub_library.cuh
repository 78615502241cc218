// What the CUB and Thrust libraries share: the element type, chosen by DTYPE, and their C interface.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

using float16 = __half;
using bfloat16 = __nv_bfloat16;
using float32 = float;
using float64 = double;
using int32 = std::int32_t;
using int64 = std::int64_t;
using Value = DTYPE;

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT const char* error_text(cudaError_t error) { return cudaGetErrorString(error); }
