// Stores into the shared memory of another block of the cluster, for which that block waits. They take one trip, where a
// barrier and a read take three, and unlike the cluster's barrier they do not empty the L1 cache.
#pragma once
#include "cluster.cuh"

// It lies in shared memory, and serves once. One thread opens it before `await_mailboxes`. Each sender then announces how
// many bytes it sends, before or after it does. A block must wait for all that is sent to it before it ends.
#if __CUDA_ARCH__ >= 900
struct Mailbox {
  u64 barrier;

  DEVICE void open(u32 senders) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                 ::"r"(address(this)), "r"(senders) : "memory");
  }

  DEVICE void announce(u32 rank, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(address(this, rank)), "r"(bytes) : "memory");
  }

  template <class T> DEVICE void send(u32 rank, T* place, T value) {
    static_assert(alignof(T) == sizeof(T) && sizeof(T) % 4 == 0);
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof value);
    const u32 to = address(place, rank), box = address(this, rank);
#define SEND "st.async.shared::cluster.mbarrier::complete_tx::bytes"
    if constexpr (alignof(T) == 16) {
      asm volatile(SEND ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
                   ::"r"(to), "r"(box), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
    } else if constexpr (alignof(T) == 8) {
      asm volatile(SEND ".v2.b32 [%0], {%2, %3}, [%1];" ::"r"(to), "r"(box), "r"(words[0]), "r"(words[1]) : "memory");
    } else {
      asm volatile(SEND ".b32 [%0], %2, [%1];" ::"r"(to), "r"(box), "r"(words[0]) : "memory");
    }
  }

  // All the block's threads call it. It is no barrier between them.
  DEVICE void wait() {
#define WAIT(order) "{ .reg .pred done; again: mbarrier.try_wait.parity" order ".cluster.shared::cta.b64 done, [%0], 0; @!done bra again; }"
#if HAS_SHARED_FENCES
    asm volatile(WAIT(".relaxed") "fence.acquire.sync_restrict::shared::cluster.cluster;" ::"r"(address(this)) : "memory");
#else
    asm volatile(WAIT(".acquire") ::"r"(address(this)) : "memory");
#endif
  }

 private:
  static DEVICE u32 address(const void* own) { return __cvta_generic_to_shared(own); }

  static DEVICE u32 address(const void* own, u32 rank) {
    u32 other;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : "r"(address(own)), "r"(rank));
    return other;
  }
};

// A barrier for all threads of the cluster. It orders no other memory, and so need not wait for loads that are under way.
DEVICE void await_mailboxes() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }
#else
// The same in plain terms, for an emulator. It also lets the kernels compile for GPUs that have no clusters.
struct Mailbox {
  u32 senders, bytes;  // still to come

  DEVICE void open(u32 all_senders) { senders = all_senders, bytes = 0; }
  DEVICE void announce(u32 rank, u32 more) { atomicAdd(in_block(&senders, rank), ~0u), atomicAdd(in_block(&bytes, rank), more); }

  template <class T> DEVICE void send(u32 rank, T* place, T value) {
    *in_block(place, rank) = value;
    atomicAdd(in_block(&bytes, rank), -u32(sizeof value));
  }

  DEVICE void wait() {
    cluster_sync();
#ifndef __CUDA_ARCH__
    assert(senders == 0 && bytes == 0);
#endif
  }
};

DEVICE void await_mailboxes() { cluster_sync(); }
#endif
