"""A client's pool of open connections, for any protocol."""

from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class Pool(deque[C | None]):
    """Connections are used round-robin. None is a slot whose connection is not yet open."""

    def close(self) -> None:
        while self:
            if connection := self.pop():
                connection.close()

    def move_to_front(self, wanted: Callable[[C], bool]) -> bool:
        for connection in self:
            if connection and wanted(connection):
                self.remove(connection)
                self.appendleft(connection)
                return True
        return False
