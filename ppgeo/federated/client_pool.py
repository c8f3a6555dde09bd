"""The vehicles that are there, and asking them things."""

import json
import logging
import time
from collections.abc import Callable, Collection

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from ppgeo.core.errors import require
from ppgeo.core.serialization import Json

log = logging.getLogger(__name__)
POLL_SECONDS = 0.25


class ClientPool:
    def __init__(self, grid: Grid, timeout: float, expected: Callable[[], int | None]) -> None:
        """`expected` says how many vehicles can still answer, where that is known."""
        self.grid, self.timeout, self.expected = grid, timeout, expected
        self.lost: set[int] = set()
        self.overdue: set[str] = set()
        self.names: dict[int, str] = {}

    def present(self, wanted: int = 1) -> list[int]:
        """Waits for `wanted` vehicles, and after the timeout makes do with fewer."""
        deadline = time.monotonic() + self.timeout
        while len(nodes := self._reachable()) < self._at_most(wanted):
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        require(nodes and self._at_most(1), "no vehicle is left; the same command continues the run")
        return nodes

    def ask(
        self, nodes: Collection[int], order: Json, weights: ArrayRecord | None = None, seconds: float | None = None
    ) -> dict[int, Message]:
        """The replies by node, of those that give one in time."""
        content = RecordDict(
            {"order": ConfigRecord({"json": json.dumps(order)})} | ({"weights": weights} if weights else {})
        )
        waiting = set(self.grid.push_messages([Message(content, node, "train") for node in nodes]))
        deadline, replies = time.monotonic() + (seconds or self.timeout), dict[int, Message]()
        while waiting and len(replies) < self._at_most(len(nodes)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            for reply in self.grid.pull_messages(waiting):
                waiting.discard(reply.metadata.reply_to_message_id)
                if reply.has_content() and reply.metadata.src_node_id in nodes:
                    replies[reply.metadata.src_node_id] = reply
        if (silent := set(nodes) - replies.keys()) and order["task"] != "leave":
            log.warning("%d of %d vehicles gave no answer; going on without them", len(silent), len(nodes))
            # A process that has died is still listed for a minute or two. One on another machine may be slow.
            if self.expected() is not None:
                self.lost, self.overdue = self.lost | silent, self.overdue | waiting
        return replies

    def _reachable(self) -> list[int]:
        for reply in self.grid.pull_messages(self.overdue) if self.overdue else ():
            self.overdue.discard(reply.metadata.reply_to_message_id)
            if reply.has_content():  # It was only slow.
                self.lost.discard(reply.metadata.src_node_id)
        online = {node.node_id: node.name or f"vehicle {node.node_id}" for node in self.grid.get_nodes()}
        self.names |= online
        return sorted(online.keys() - self.lost)

    def _at_most(self, count: int) -> int:
        expected = self.expected()
        return count if expected is None else min(count, expected)
