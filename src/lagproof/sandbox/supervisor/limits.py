"""Enforces a container's CPU and memory limits by sampling, since cgroups would need root."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

_PERIOD = 0.1  # The kubelet's CFS period.
_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 0.001, 0.01
_RECOUNT_AFTER = 0.25  # Writes to pages that a fork shares use memory without changing any RSS.
_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICK = 1 / os.sysconf("SC_CLK_TCK")


class Sample(NamedTuple):
    parent: int
    cpu: float  # Seconds.
    reaped_cpu: float  # Seconds used by children that it has waited for.
    size: int  # Bytes of address space.
    resident: int  # Bytes, including files and shared pages.


Samples = dict[int, Sample]  # By pid.


def processes_by_container() -> dict[int, list[int]]:
    """By the inode of their mount namespace, which containers never share."""
    found: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has exited.
            found.setdefault(os.stat(f"/proc/{name}/ns/mnt").st_ino, []).append(int(name))
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_container(container: int) -> None:
    killed: set[int] = set()
    while new := set(processes_by_container().get(container, ())) - killed:  # Some may have forked.
        signal_all(new, signal.SIGKILL)
        killed |= new


def sample(pids: Iterable[int]) -> Samples:
    samples = {}
    for pid in pids:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", 0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
            cpu = time.clock_gettime(~pid << 3 | 2)  # The id that clock_getcpuclockid gives.
            reaped = (int(fields[13]) + int(fields[14])) * _TICK
            size, resident = int(fields[20]), int(fields[21]) * _PAGE
            samples[pid] = Sample(int(fields[1]), cpu, reaped, size, resident)
    return samples


class CpuLimit:
    """Gives the container a quota in each period, and stops it with SIGSTOP when that is used up.

    Only processes that are using the CPU are stopped, so an idle one never gets a SIGCONT. They run
    again at the start of every period, as under CFS. What they overran is taken from later quotas.
    """

    def __init__(self, cpus: float, now: float, samples: Samples) -> None:
        self._quota = self._left = cpus * _PERIOD
        self._period_ends = now + _PERIOD
        self._last = samples
        self._charged_for_exited = 0.0
        self._stopped: set[int] = set()
        self._runs_until = 0.0

    def enforce(self, now: float, samples: Samples) -> float:
        """Returns the seconds until it should be called again."""
        busy = self._charge(samples)
        if now >= self._period_ends:
            periods = (now - self._period_ends) // _PERIOD + 1
            self._period_ends += periods * _PERIOD
            self._left = min(self._left + periods * self._quota, self._quota)
            self._resume()
        elif self._left <= 0 and now >= self._runs_until:
            signal_all(busy - self._stopped, signal.SIGSTOP)
            self._stopped |= busy
            return self._period_ends - now
        return min(max(self._left, _SHORTEST_SAMPLE), self._period_ends - now)

    def let_run(self, now: float) -> None:
        """Lift the throttling for long enough to handle a signal. The time is still charged."""
        self._runs_until = now + _LONGEST_SAMPLE
        self._resume()

    def _resume(self) -> None:
        signal_all(self._stopped & self._last.keys(), signal.SIGCONT)
        self._stopped.clear()

    def _charge(self, samples: Samples) -> set[int]:
        """Deduct the time used since the last call, and return the pids that used any."""
        exited = self._last.keys() - samples.keys()
        self._charged_for_exited += sum(
            self._last[p].cpu + self._last[p].reaped_cpu for p in exited
        )
        busy = set()
        for pid, current in samples.items():
            last = self._last.get(pid, Sample(0, 0, 0, 0, 0))
            # A child can come and go between two samples. Its parent's total still shows it.
            reaped = current.reaped_cpu - last.reaped_cpu
            charged = min(reaped, self._charged_for_exited)
            self._charged_for_exited -= charged
            if (used := current.cpu - last.cpu + reaped - charged) > 0:
                self._left -= used
                busy.add(pid)
        self._last = samples
        return busy


class MemoryLimit:
    """Counts what a node could not reclaim: anonymous and shared memory, and volumes in memory."""

    def __init__(self, limit: int, volume_usage: Callable[[], int]) -> None:
        self._limit = limit
        self._volume_usage = volume_usage
        self._recount_at = 0.0
        self._last: dict[int, int] = {}
        self._headroom = 0

    def is_exceeded(self, now: float, samples: Samples) -> bool:
        # A child of vfork shows its parent's memory as its own.
        resident = {
            pid: each.resident
            for pid, each in samples.items()
            if not (parent := samples.get(each.parent))
            or (each.size, each.resident) != (parent.size, parent.resident)
        }
        in_volumes = self._volume_usage()
        if sum(resident.values()) + in_volumes <= self._limit:
            return False
        # RSS overcounts. The exact count is slow, so it waits until the headroom may be gone.
        growth = sum(max(size - self._last.get(pid, 0), 0) for pid, size in resident.items())
        if growth < self._headroom and now < self._recount_at:
            return False
        counts = [_proportional_memory(pid) for pid in resident]
        # A mapped file of a volume is in both of the last two.
        used = sum(own for own, _ in counts) + max(sum(shared for _, shared in counts), in_volumes)
        self._last, self._headroom = resident, self._limit - used
        self._recount_at = now + _RECOUNT_AFTER
        return used > self._limit


class Limiter:
    """Applies the limits of all containers. The supervisor's loop calls `tick`."""

    def __init__(self) -> None:
        # Both by the inode of the container's mount namespace.
        self._cpu: dict[int, CpuLimit] = {}
        self._memory: dict[int, tuple[MemoryLimit, Callable[[], None]]] = {}
        self._due = 0.0

    def limit_cpu(self, container: int, cpus: float) -> None:
        so_far = sample(processes_by_container().get(container, ()))  # Our own work, before exec.
        self._cpu[container] = CpuLimit(cpus, time.monotonic(), so_far)

    def limit_memory(self, container: int, limit: MemoryLimit, on_oom: Callable[[], None]) -> None:
        self._memory[container] = limit, on_oom

    def let_run(self, container: int) -> None:
        if container in self._cpu:
            self._cpu[container].let_run(time.monotonic())

    def forget(self, container: int) -> None:
        self._cpu.pop(container, None)
        self._memory.pop(container, None)

    def tick(self) -> float | None:
        """Returns the seconds until the next tick, or None if there are no limits."""
        if not (self._cpu or self._memory):
            return None
        if (now := time.monotonic()) >= self._due:
            processes, wait = processes_by_container(), _LONGEST_SAMPLE
            for container in {*self._cpu, *self._memory}:
                samples = sample(processes.get(container, ()))
                if container in self._cpu:
                    wait = min(wait, self._cpu[container].enforce(now, samples))
                if container in self._memory:
                    limit, on_oom = self._memory[container]
                    if limit.is_exceeded(now, samples):
                        self.forget(container)
                        on_oom()
                        kill_container(container)  # Every process, as on cgroup v2.
            self._due = now + wait
        return max(self._due - time.monotonic(), 0)


def _proportional_memory(pid: int) -> tuple[int, int]:
    """Anonymous and shared bytes. A page that several processes map is split among them."""
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
            fields = dict(line.split()[:2] for line in rollup)
        return int(fields[b"Pss_Anon:"]) * 1024, int(fields[b"Pss_Shmem:"]) * 1024
    except (OSError, KeyError):  # It has exited.
        return 0, 0
