import itertools
import sys
import time


def seeds_until_deadline():
    """The command's arguments are the seconds of processor time and the first seed."""
    deadline = time.process_time() + (float(sys.argv[1]) if len(sys.argv) > 1 else 60)
    seeds = itertools.count(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    return itertools.takewhile(lambda _: time.process_time() < deadline, seeds)
