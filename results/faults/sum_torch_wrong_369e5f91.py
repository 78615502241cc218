"""Written by `bakeoff fuzz`. Exits with 1 while this fault stands, and with 0 once it is fixed."""

import sys

import bakeoff

FINDING = {'format': 1,
 'op': 'sum',
 'variant': 'torch',
 'problem': 'wrong: a sum is off: result[] is 25.0, and must be 24.875',
 'rate': None,
 'trials': [{'case': {'op': 'sum',
                      'shape': [32769],
                      'dim': 0,
                      'dtype': 'bfloat16',
                      'layout': 'contiguous',
                      'values': 'normal',
                      'seed': 1},
             'before': [],
             'calls': 1,
             'swap': False}],
 'device': 'cpu',
 'plugins': [],
 'python': None,
 'threads': 3,
 'timeout': 10.0,
 'sanitize': None}

if __name__ == "__main__":
    sys.exit(bakeoff.replay(FINDING))
