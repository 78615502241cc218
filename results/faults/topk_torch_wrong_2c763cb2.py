"""Written by `bakeoff fuzz`. Exits with 1 while this fault stands, and with 0 once it is fixed."""

import sys

import bakeoff

FINDING = {'format': 1,
 'op': 'topk',
 'variant': 'torch',
 'problem': 'wrong: the values are out of order: values[26] is -2.643845796585083, and the next is '
            'nan',
 'rate': None,
 'trials': [{'case': {'op': 'topk',
                      'shape': [33],
                      'dim': 0,
                      'k': 33,
                      'largest': True,
                      'sorted': True,
                      'dtype': 'float32',
                      'layout': 'contiguous',
                      'values': 'nan',
                      'seed': 0},
             'before': [],
             'calls': 1,
             'swap': False}],
 'device': 'cuda',
 'plugins': [],
 'python': None,
 'threads': 1,
 'timeout': 10.0,
 'sanitize': None}

if __name__ == "__main__":
    sys.exit(bakeoff.replay(FINDING))
