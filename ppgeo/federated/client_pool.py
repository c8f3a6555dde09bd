"""Keeps track of which vehicles are connected to the server, sends them requests and collects their replies.

Flower calls a vehicle a node, and identifies it by an integer.
"""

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
"""The pause between checks for new vehicles or replies."""


class ClientPool:
    """The vehicles that are connected to the server.

    Args:
        grid: Flower's interface for sending messages to them.
        timeout: Seconds to wait for vehicles to connect or reply.
        count_alive: Returns how many vehicles can still reply, or None if that is unknown. It is known when all of them
            are processes that the server started.

    Attributes:
        names: The name of each vehicle seen so far, by node.
    """

    def __init__(self, grid: Grid, timeout: float, count_alive: Callable[[], int | None]) -> None:
        self.grid = grid
        self.timeout = timeout
        self.count_alive = count_alive
        self.names: dict[int, str] = {}
        self._unresponsive_nodes: set[int] = set()
        self._overdue_message_ids: set[str] = set()

    def wait_for_vehicles(self, wanted: int = 1) -> list[int]:
        """Wait until `wanted` vehicles are connected, or until the timeout, and return the nodes of all that are.

        Raises:
            UserError: If there is none.
        """
        deadline = time.monotonic() + self.timeout
        nodes = self._reachable_nodes()
        while len(nodes) < self._limit_to_alive(wanted) and time.monotonic() <= deadline:
            time.sleep(POLL_SECONDS)
            nodes = self._reachable_nodes()
        require(nodes and self._limit_to_alive(1), "no vehicle is left; the same command continues the run")
        return nodes

    def ask(
        self, nodes: Collection[int], order: Json, weights: ArrayRecord | None = None, timeout: float | None = None
    ) -> dict[int, Message]:
        """Send the same request to several vehicles, and return the replies that arrive in time, by node.

        Args:
            nodes: The vehicles to ask.
            order: The `task` to do, and its arguments.
            weights: The weights that the task needs.
            timeout: Seconds to wait, in place of the pool's own timeout.
        """
        content = RecordDict({"order": ConfigRecord({"json": json.dumps(order)})})
        if weights:
            content["weights"] = weights
        pending_ids = set(self.grid.push_messages([Message(content, node, "train") for node in nodes]))
        deadline = time.monotonic() + (timeout or self.timeout)
        replies: dict[int, Message] = {}
        while pending_ids and len(replies) < self._limit_to_alive(len(nodes)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            for reply in self.grid.pull_messages(pending_ids):
                pending_ids.discard(reply.metadata.reply_to_message_id)
                if reply.has_content() and reply.metadata.src_node_id in nodes:
                    replies[reply.metadata.src_node_id] = reply

        silent_nodes = set(nodes) - replies.keys()
        if silent_nodes and order["task"] != "leave":
            log.warning("%d of %d vehicles gave no answer; going on without them", len(silent_nodes), len(nodes))
            # Flower still lists a local process for a minute or two after it has died, so stop asking it.
            # A vehicle on another machine may only be slow, and is asked again.
            if self.count_alive() is not None:
                self._unresponsive_nodes |= silent_nodes
                self._overdue_message_ids |= pending_ids
        return replies

    def _reachable_nodes(self) -> list[int]:
        """Return the connected vehicles, without those that have stopped replying."""
        if self._overdue_message_ids:
            for reply in self.grid.pull_messages(self._overdue_message_ids):
                self._overdue_message_ids.discard(reply.metadata.reply_to_message_id)
                if reply.has_content():  # The vehicle was only slow.
                    self._unresponsive_nodes.discard(reply.metadata.src_node_id)
        online = {node.node_id: node.name or f"vehicle {node.node_id}" for node in self.grid.get_nodes()}
        self.names |= online
        return sorted(online.keys() - self._unresponsive_nodes)

    def _limit_to_alive(self, count: int) -> int:
        alive = self.count_alive()
        return count if alive is None else min(count, alive)
