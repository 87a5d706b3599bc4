"""The shared tiers as one: read from the first that has a sound record, write to all."""

import contextlib
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from cukiln.cache.shared import addresses, leases, records
from cukiln.cache.shared.backends import Redis
from cukiln.cache.shared.tier import Tier
from cukiln.cache.store import warn_once
from cukiln.errors import InputError
from cukiln.log import log, switched_on

_tier = cache(Tier)  # a tier remembers its failure for the life of the process


@dataclass(frozen=True)
class Remote:
    tiers: tuple[Tier, ...] = ()
    read_only: bool = False
    secret: bytes = field(default=b"", repr=False)

    def fetch(self, kind: str, key: str, pause: Callable[[], object]) -> dict[str, bytes] | None:
        name = records.name_of(kind, key)
        for index, tier in enumerate(self.tiers):
            if (data := tier.get(name, pause)) is None:
                continue
            try:
                sections = records.unseal(kind, key, data, self.secret)
            except records.RefusedError as refusal:
                log(f"refused {name} from {tier.name}: it {refusal} [damaged-cache]")
                tier.warn(str(refusal), f"holds a record that {refusal}, so that is not used.")
                continue
            log(f"fetched {name} from {tier.name}")
            if not self.read_only:
                for earlier in self.tiers[:index]:
                    earlier.put(name, data)
            return sections
        return None

    def publish(self, kind: str, key: str, sections: Mapping[str, bytes]) -> None:
        if not self.tiers or self.read_only:
            return
        data = records.seal(kind, key, sections, self.secret)
        if len(data) > records.LARGEST:
            warn_once(
                "too large to share", f"A record of {len(data):,} bytes is too large to share."
            )
            return
        for tier in self.tiers:
            tier.put(records.name_of(kind, key), data)

    def lease(
        self, kind: str, key: str, pause: Callable[[], object]
    ) -> contextlib.AbstractContextManager[bool]:
        """From the first Redis. A reader takes none: others would wait for what never comes."""
        for tier in self.tiers:
            if not self.read_only and tier.writable and isinstance(server := tier.backend(), Redis):
                return leases.lease(tier, server, records.name_of(kind, key), pause)
        return contextlib.nullcontext(False)


def configured_remote() -> Remote:
    return Remote(
        tuple(_tier(it, _timeout()) for it in addresses.split(os.environ.get("CUKILN_REMOTE", ""))),
        switched_on("CUKILN_REMOTE_READONLY"),
        os.fsencode(os.environ.get("CUKILN_REMOTE_SECRET", "")),
    )


def _timeout() -> float:
    text = os.environ.get("CUKILN_REMOTE_TIMEOUT") or "5"
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(
        "CUKILN_REMOTE_TIMEOUT is not a time",
        cause="invalid-setting",
        evidence=f"It is {text!r}.",
        fix="give a number of seconds above zero, as 5 or 0.5",
    )
