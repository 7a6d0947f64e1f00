"""What the supervisor does before it forks, so that its children share memory instead of each loading it."""

import ctypes
import gc
import multiprocessing
import os
import sys
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from retigon_node.daemon.roles import Role
from retigon_node.errors import RetigonError
from retigon_node.log import describe
from retigon_node.model.bundle import load_bundle
from retigon_node.model.device import choose_device, plan_workers
from retigon_node.settings import Settings
from retigon_node.store.database import open_store

if TYPE_CHECKING:
    from retigon_node.model.runtime import Runtime

MODULES = {
    Role.LISTENER: ("intake.listener", "review.ups", "delivery.commitment"),
    Role.DELIVERY: ("delivery.courier", "delivery.dimse"),
    Role.WORKER: ("worker.loop",),
    Role.WEB: (),
}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


@dataclass(frozen=True)
class Plan:
    device: str = "none"
    workers: int = 0
    threads: int = 1

    @property
    def shares_networks(self) -> bool:
        """CUDA does not survive a fork, and nor does a pool of threads."""
        return self.device == "cpu" and self.threads == 1


def tune_process() -> None:
    # Nothing here multiplies large matrices in NumPy, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.modules["gdcm"] = None  # type: ignore[assignment]  # See dicom/late_gdcm.py.
    with suppress(AttributeError):
        # glibc would otherwise hand each photograph's buffers back to the kernel and fault them in again.
        for option, value in {
            M_MMAP_THRESHOLD: 16 * 2**20,
            M_TRIM_THRESHOLD: 32 * 2**20,
            M_ARENA_MAX: 1,
        }.items():
            ctypes.CDLL(None).mallopt(option, value)


def settle_memory() -> None:
    """A collection in a child would write to, and so copy, every page of what it shares."""
    gc.freeze()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _prepare(settings: Settings, roles: Collection[Role], line: Connection) -> None:
    try:
        plan = Plan()
        if Role.WORKER in roles:
            for folder in settings.bundles:
                load_bundle(folder)
            device = choose_device(settings.model.device)
            plan = Plan(device, *plan_workers(device, settings.model.workers))
        open_store(settings, create=True).close()
        line.send(plan)
    except Exception as error:  # The process's boundary.
        line.send(error if isinstance(error, RetigonError) else RetigonError(describe(error)))


def prepare(settings: Settings, roles: Collection[Role]) -> Plan:
    """Migrate the database, look at the machine, and meanwhile import what the roles have in common.

    The first two happen in a process of their own: children must inherit no connection and no GPU driver.
    """
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe(duplex=False)
    with closing(ours):
        with theirs:
            (process := fork.Process(target=_prepare, args=(settings, roles, theirs), daemon=True)).start()
        for role in roles:
            for module in MODULES[role]:
                import_module(f"retigon_node.{module}")
        try:
            answer: Plan | RetigonError = ours.recv()
        except EOFError:
            answer = RetigonError("The process that prepares the database was killed. Start the node again.")
    process.join()
    if isinstance(answer, RetigonError):
        raise answer
    return answer


class Networks:
    """Loaded when first asked for: by the supervisor if the workers can share them, otherwise by each."""

    def __init__(self, settings: Settings, plan: Plan) -> None:
        self.settings, self.plan = settings, plan
        self._runtime: Runtime | None = None

    def __call__(self) -> Runtime:
        import cv2

        from retigon_node.model.runtime import open_runtime

        if not self._runtime:
            model = self.settings.model
            cv2.setNumThreads(1)
            # Naming the CPU spares asking the GPU's driver again.
            wanted = "cpu" if self.plan.device == "cpu" else model.device
            self._runtime = open_runtime(
                wanted, self.settings.bundles, threads=self.plan.threads, float32=model.float32
            )
        return self._runtime
