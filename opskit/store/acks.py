"""Acknowledgements. They have a lock of their own, so that no sync or check keeps a person waiting."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict

from opskit.history.silences import Ack
from opskit.store.delta import DAMAGE, DeltaStore, Snapshot
from opskit.support.errors import StoreError


def read_acks(store: str) -> tuple[Ack, ...]:
    return _ack_store(store).read(_acks_in)


def start_again_if_lost(store: str, *, had_some: bool) -> bool:
    """Returns whether they were deleted, or damaged beyond repair. What is left of them is then set aside."""
    with suppress(StoreError, *DAMAGE):
        return not read_acks(store) and had_some and not _ack_store(store).read(lambda snapshot: snapshot.state)
    with _ack_store(store).writing(_acks_in) as transaction:
        return transaction.was_damaged and not transaction.state


def change_acks(store: str, change: Callable[[tuple[Ack, ...]], Iterable[Ack]]) -> None:
    with _ack_store(store).writing() as transaction:
        transaction.publish({"acks": [asdict(ack) for ack in change(_acks_in(transaction))]})


def _ack_store(store: str) -> DeltaStore:
    return DeltaStore(f"{store}/opskit_acks", {}, keeps_spare=True)


def _acks_in(snapshot: Snapshot) -> tuple[Ack, ...]:
    return tuple(map(Ack.from_json, snapshot.state.get("acks", ())))
