"""Command prefixes that give a kernel a small disk, or limits, with no effect on the rest of the machine."""

import subprocess

from .requirements import require_program, unavailable


def in_namespaces(script, *options):
    """Runs the shell `script` with mounts of its own, and then the rest of the command."""
    prefix = [require_program("unshare"), "--user", *(options or ["--map-root-user"]), "--mount"]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        unavailable("user namespaces are not allowed")
    return [*prefix, "sh", "-ec", f'{script}\nexec "$@"', "sh"]


def small_disk(megabytes):
    return in_namespaces(f'mount -t tmpfs -o size={megabytes}m tmpfs "$TMPDIR"')


def imitated_cgroup():
    """An empty /sys/fs/cgroup, where `cgroup_files` can put a limit. Nothing enforces it."""
    return in_namespaces("mount -t tmpfs tmpfs /sys/fs/cgroup; mkdir /sys/fs/cgroup/pids /sys/fs/cgroup/memory")


def cgroup_files(pids=("max", 0), memory=("max", 0)):
    """Code that writes the limit and the use of each, as both versions of cgroups have them."""
    files = {
        **dict(zip(("pids.max", "pids.current", "pids/pids.max", "pids/pids.current"), pids * 2, strict=True)),
        **dict(zip(("memory.max", "memory.current"), memory, strict=True)),
        **dict(zip(("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"), memory, strict=True)),
        **dict.fromkeys(("memory.stat", "memory/memory.stat"), "inactive_file 0\ntotal_inactive_file 0"),
    }
    return f"import pathlib\nfor n, v in {files}.items(): pathlib.Path('/sys/fs/cgroup', n).write_text(str(v))"
