// Which element of a row is wanted. contract.py has the rules for NaN.
#pragma once
#include "../common/device/task.cuh"

DEVICE bool is_nan(Key key) { return IS_FLOAT && key == LAST_KEY; }

struct Wanted {
  u32 k, nan_wins, skips_nan;

  DEVICE bool minds_nan() const { return IS_FLOAT && (nan_wins || skips_nan); }

  // Its place in ascending order, from 1.
  DEVICE u32 rank(u32 n, u32 nans) const {
    if (nan_wins) return nans ? n + 1 - nans : k;
    return skips_nan ? most<i64>(least<i64>(i64(k) - (i64(nans) + n % 2) / 2, n - nans), 1) : k;
  }
};
