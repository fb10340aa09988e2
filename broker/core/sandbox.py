"""What confined code may see and use, as a policy states it."""

import msgspec

MIB = 1024 * 1024


class SandboxSettings(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    workspace: str = ""  # a folder, seen inside at the same path
    writable: bool = False
    protected: tuple[str, ...] = ()  # globs from the workspace's root: readable, never changed or created
    hidden: tuple[str, ...] = ()  # the same, and what they hold is not shown
    read: tuple[str, ...] = ()  # further paths to see, such as a toolchain
    env: dict[str, str] = {}  # none of them secret: the code can print them
    network: bool = False
    time_ms: int = 30_000
    memory_bytes: int = 1024 * MIB
    processes: int = 128  # threads count
    disk_bytes: int = 256 * MIB
    output_bytes: int = MIB  # of what it prints, and again of the files that come back
    unsafe_unconfined: bool = False  # where isolation cannot be proved, run all the same
