"""Tasks on other hosts.

    kernel ── liaison ── ssh or srun ── agent ── fork server ── tasks

The agent runs the local launcher on its host. They speak JSON lines over its stdin and stdout, so no key shows in
a process list, and no file system is shared.
"""
