"""The process behind `supervisor.serve`. Standard input brings its settings, and its end stops it."""

import pickle
import select
import sys

from retigon_node.daemon.supervisor import supervise
from retigon_node.errors import RetigonError

if __name__ == "__main__":
    settings, roles = pickle.load(sys.stdin.buffer)
    try:
        supervise(settings, roles, None, lambda: bool(select.select([sys.stdin], [], [], 0)[0]))
    except RetigonError as error:
        print(error)
        sys.exit(1)
