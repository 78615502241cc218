"""Lists of any length: a tile sort, then a launch for each round of merges."""

from bakeoff import cuda
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

# (threads, items for each thread, whether tiles are sorted by odd-even transposition); the default first.
SETTINGS = [(256, 8, False), (256, 4, False), (512, 8, False), (1024, 8, False), (64, 2, True)]
PROGRAM = cuda.Program(
    beside(__file__),
    ahead=for_each_dtype({"THREADS": t, "EACH": each, "ODD_EVEN": odd_even} for t, each, odd_even in SETTINGS),
)


def order(task: Task, lists: Lists, setting: tuple[int, int, bool] = SETTINGS[0]) -> None:
    threads, each, odd_even = setting
    module = task.load(PROGRAM, THREADS=threads, EACH=each, ODD_EVEN=odd_even)
    length, tile = lists.length, threads * each
    tiles = divide_up(length, tile)
    rounds = (tiles - 1).bit_length()
    buffers = [task.new_items(length) for _ in range(min(rounds, 2))]
    # Each launch writes the buffer that the next one reads. The last writes the outputs.
    targets = [*(buffers[number % 2] for number in range(rounds)), None]

    launch, shared = (task.rows.count * tiles, threads, task.packed), tile * task.item_bytes
    module.launch("sort_tiles", *launch, lists.packed, targets[0], shared=shared, overlap=lists.follows_kernel)
    for number in range(rounds):
        source, target = targets[number : number + 2]
        module.launch("merge_runs", *launch, source, target, length, tile << number, shared=shared, overlap=True)
