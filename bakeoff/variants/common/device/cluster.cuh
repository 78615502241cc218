// Thread block clusters, from sm_90 on. Before that every cluster is one block, and none of this is called.
#pragma once
#include "base.cuh"

#ifdef __CUDA_ARCH__
// From CUDA 12.8 on, a fence can leave out global memory, which would take a trip to the L2 cache.
#define HAS_SHARED_FENCES (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208)

// A barrier for all threads of the cluster. What they wrote to their shared memory before it is visible after it.
DEVICE void cluster_sync() {
#if __CUDA_ARCH__ >= 900 && HAS_SHARED_FENCES
  asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// The same shared variable in another block of the cluster, which must still be running.
template <class T> DEVICE T* in_block(T* own, u32 rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
#endif
  return own;
}
#endif
