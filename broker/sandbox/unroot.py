"""A script that stands between a broker that runs as root and bubblewrap: `unroot.py UID GID PATH... -- COMMAND...`.

Root is exempt from the limit on processes and owns the devices, even in a user namespace, so code never runs as root.
Another user may be unable to reach the paths to be mounted. So they are first attached, in a private mount namespace,
as /tmp/0, /tmp/1 and so on, with root's files shown as that user's.
"""

import ctypes
import os
import stat
import sys

STAGE = "/tmp"

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_HERE, _EMPTY_PATH, _RECURSIVE, _CLONE, _FROM_DESCRIPTOR = -100, 0x1000, 0x8000, 1, 4
_ALL_PRIVATE, _MAP_IDS = 0x44000, 0x100000


def _checked(result: int, what: str) -> int:
    if result < 0:
        sys.exit(f"{what}: {os.strerror(ctypes.get_errno())}; run the broker as an ordinary user")
    return result


def _namespace_showing_root_as(libc: ctypes.CDLL, uid: int, gid: int) -> int:
    entered, release = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        os.close(release[1])
        libc.unshare(_NEW_USERS)
        os.close(entered[1])
        os.read(release[0], 1)
        os._exit(0)
    os.close(entered[1])
    os.read(entered[0], 1)
    for name, shown in (("uid_map", uid), ("gid_map", gid)):
        with open(f"/proc/{child}/{name}", "w") as mapping:
            mapping.write(f"0 {shown} 1")
    namespace = os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    os.close(release[1])
    os.waitpid(child, 0)
    return namespace


def main(uid: int, gid: int, paths: list[str], command: list[str]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    _checked(libc.unshare(_NEW_MOUNTS), "cannot make a mount namespace")
    _checked(libc.mount(None, b"/", None, _ALL_PRIVATE, None), "cannot make mounts private")
    mapping = (ctypes.c_uint64 * 4)(_MAP_IDS, 0, 0, _namespace_showing_root_as(libc, uid, gid))
    flags = _CLONE | _RECURSIVE | os.O_CLOEXEC
    trees = [_checked(libc.syscall(_OPEN_TREE, _HERE, os.fsencode(path), flags), path) for path in paths]
    _checked(libc.mount(b"tmpfs", STAGE.encode(), b"tmpfs", 0, b"mode=755"), f"cannot mount {STAGE}")
    for index, tree in enumerate(trees):
        status, place = os.fstat(tree), f"{STAGE}/{index}"
        if status.st_uid == 0:
            # Some file systems cannot map IDs. Their files keep their owner, and the user's access is only less.
            libc.syscall(_MOUNT_SETATTR, tree, b"", _EMPTY_PATH, mapping, ctypes.c_size_t(ctypes.sizeof(mapping)))
        (os.mkdir if stat.S_ISDIR(status.st_mode) else os.mknod)(place)
        _checked(libc.syscall(_MOVE_MOUNT, tree, b"", _HERE, place.encode(), _FROM_DESCRIPTOR), paths[index])
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    os.execve(command[0], command, {})


if __name__ == "__main__":
    split = sys.argv.index("--")
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:split], sys.argv[split + 1 :])
