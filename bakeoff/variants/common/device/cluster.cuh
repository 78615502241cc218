// Thread block clusters, from sm_90 on. Before that every cluster is one block, and none of this is called.
#pragma once
#include "base.cuh"

#ifdef __CUDA_ARCH__
// Tells the cluster that this thread has reached the barrier, and does not wait. It orders no memory.
DEVICE void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

// A barrier for all threads of the cluster. What they wrote to their shared memory before it is visible after it.
// From CUDA 12.8 on, the fence can leave out global memory, which would take a trip to the L2 cache.
DEVICE void cluster_sync() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// The same shared variable in another block of the cluster, which must still be running.
template <class T> DEVICE const T* in_block(const T* own, u32 rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
#endif
  return own;
}
#endif
