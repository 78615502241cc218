"""Written by `bakeoff fuzz`. Exits with 1 while this fault stands, and with 0 once it is fixed."""

import sys

import bakeoff

FINDING = {'format': 1,
 'op': 'topk',
 'variant': 'cub',
 'problem': 'wrong: a winner was left out: x[5] is nan, and ranks ahead of the chosen '
            '0.4228801727294922',
 'rate': None,
 'trials': [{'case': {'op': 'topk',
                      'shape': [7],
                      'dim': 0,
                      'k': 1,
                      'largest': True,
                      'sorted': True,
                      'dtype': 'float32',
                      'layout': 'contiguous',
                      'values': 'special',
                      'seed': 12},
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
