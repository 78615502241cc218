// Thread block clusters, from sm_90 on. Before that every cluster is one block, and none of this is called.
#pragma once
#include "base.cuh"

#ifdef __CUDA_ARCH__
// Tells the cluster that this thread has reached the barrier, and does not wait.
DEVICE void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

// A barrier for all threads of the cluster. What they wrote before it is visible after it.
DEVICE void cluster_sync() {
  cluster_arrive();
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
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
