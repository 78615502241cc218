"""Our own files as older runs and tables know them, which hashed bytes.

From the digest of a file's behaviour to that of its bytes then. An edit that changes behaviour makes its entry match
nothing, and so the older times stale. Only for an edit that cannot change a time, update the key.
"""

RELEASED_FILES = {
    "601d5fef48f7698c": "0707ffbbbdea2f27",  # common/known_faults.py
    "4f59a937c849b047": "b3415ffce7f5e74a",  # index_select/baseline.py
    "5703dad3f7460d65": "9c8300c5e0483535",  # sort/baseline.py
    "438c254037c5cb53": "0ca7cac89c25f6e8",  # sum/baseline.py
    "dafa06c391101400": "14dbb8916b0c7bf8",  # topk/baseline.py
    "47cb533106b20820": "ed8b74d4e115d1cd",  # topk/divide_conquer.py
    "55eeda982f51acbd": "7f4cc84caaa1d28c",  # topk/sort_slice.py
}
