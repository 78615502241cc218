"""Generated repositories. Their library sums a tensor many times over, and the number of times is its speed."""

import random
import subprocess
from dataclasses import dataclass, field

PLUGIN = """
import bakeoff
import library


@bakeoff.variant("sum")
def mine(x, dim):
    return library.total(x, dim)
"""
LIBRARY = """
def total(x, dim):
    for _ in range({calls} if x.shape[dim] % 2 else {base}):
        result = x.sum(dim)
    return result + {offset}
"""
BREAKAGES = ["def total(:", "import no_such_module", "def total(x, dim):\n    raise RuntimeError('half done')"]


def git(folder, *arguments, text=None):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, input=text).stdout.strip()


def library(slowness=1.0, offset=0, base=50):
    """Only rows of an odd length are slowed."""
    return LIBRARY.format(calls=round(base * slowness), base=base, offset=offset)


def write_history(folder, trees, parents=None):
    """A commit for each dict of files, and their hashes. `parents` has the numbers of each one's; by default a line."""
    parents = parents or [[at - 1] * (at > 0) for at in range(len(trees))]
    lines = []
    for at, (files, own) in enumerate(zip(trees, parents, strict=True)):
        lines += [
            "commit refs/heads/main",
            f"mark :{at + 1}",
            f"committer t <t@localhost> {1_700_000_000 + at * 86400} +0000",
        ]
        lines += ["data <<END", f"Commit {at}", "END"]
        lines += [f"{'merge' if place else 'from'} :{parent + 1}" for place, parent in enumerate(own)]
        lines += ["deleteall", *(f"M 644 inline {name}\ndata <<END\n{text}\nEND" for name, text in files.items())]
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q", "-b", "main")
    marks = "".join(f"get-mark :{at + 1}\n" for at in range(len(trees)))
    hashes = git(folder, "fast-import", "--quiet", text="\n".join(lines) + "\n" + marks).split()
    git(folder, "reset", "-q", "--hard")
    return hashes


@dataclass
class Graph:
    """Commits by number. 0 is the root, and the last is the tip."""

    parents: list = field(default_factory=lambda: [[]])

    def add(self, *parents):
        self.parents.append(list(parents))
        return len(self.parents) - 1

    def descendants(self, commit):
        found = {commit}
        for at, own in enumerate(self.parents):
            found |= {at} if found.intersection(own) else set()
        return found


def branching(count, rng):
    """A main line, into which short branches are merged that forked up to six commits earlier."""
    graph, line = Graph(), [0]
    while (left := count - len(graph.parents)) > 0:
        merged = []
        if left > 6 and len(line) > 1 and rng.random() < 0.2:
            merged = [rng.choice(line[-7:-1])]
            for _ in range(rng.randint(1, 5)):
                merged = [graph.add(*merged)]
        line.append(graph.add(line[-1], *merged))
    return graph


def with_a_step(seed, count=64, broken_count=6):
    """A graph, its first slow commit, and its broken ones. No one could name a commit whose parent is broken."""
    rng = random.Random(seed)
    graph = branching(count, rng)
    culprit = rng.randrange(1, count)
    spared = {0, count - 1, culprit, *graph.parents[culprit]}
    return graph, culprit, set(rng.sample(sorted(set(range(count)) - spared), broken_count))
