// An element's key and its position in the row. No two items of a row are equal, so sorting them is stable
// and selecting among them meets no ties. The smaller item ranks ahead.
#pragma once
#include "collectives.cuh"
#include "keys.cuh"

struct NarrowItem {
  u64 word;

  NarrowItem() = default;
  DEVICE NarrowItem(u32 key, u32 index) : word(u64(key) << 32 | index) {}
  DEVICE u32 key() const { return word >> 32; }
  DEVICE u32 index() const { return word; }
  DEVICE bool operator<(NarrowItem other) const { return word < other.word; }
};

struct WideItem {
  u32 position, low, high;

  WideItem() = default;
  DEVICE WideItem(u64 key, u32 index) : position(index), low(key), high(key >> 32) {}
  DEVICE u64 key() const { return u64(high) << 32 | low; }
  DEVICE u32 index() const { return position; }
  DEVICE bool operator<(WideItem other) const {
    return key() < other.key() || (key() == other.key() && position < other.position);
  }
};

using Item = Either<WIDE, WideItem, NarrowItem>::Type;

// Ranks behind every real item, since no row is long enough to hold this index.
DEVICE Item padding() { return Item(LAST_KEY, ~0u); }

DEVICE Item shuffle(Item item, u32 lane) {
  return Item(__shfl_sync(ALL_LANES, item.key(), lane), shuffle(item.index(), lane));
}

// Reads what another block of the same kernel has written.
DEVICE Item load_coherent(const Item* item) {
  Item copy;
  using Part = Word<WIDE ? 4 : 8>;
#pragma unroll
  for (int i = 0; i < sizeof(Item) / sizeof(Part); i++)
    reinterpret_cast<Part*>(&copy)[i] = __ldcg(reinterpret_cast<const Part*>(item) + i);
  return copy;
}

// Maps the items whose keys lie in a range onto 32 bits, keeping their order. Bits that the keys leave
// over go to the index, which spreads ties.
struct Spread {
  Key low;
  u32 key_shift, index_shift;

  DEVICE Spread(Range<Key> keys, u32 n)
      : low(keys.low), key_shift(leading_zeros(keys.high - keys.low)), index_shift(__clz((n - 1) | 1)) {}

  DEVICE u32 operator()(Item item) const {
    const Key key = item.key() - low;
    if (WIDE && key_shift <= 32) return u64(key) << key_shift >> 32;
    return __funnelshift_lc(item.index() << index_shift, u32(key), key_shift - (WIDE ? 32 : 0));
  }
};
