"""The back end for other hosts.

    kernel ── agent proxy ── a launcher's command, such as ssh ── agent ── fork server ── tasks

The agent runs the local back end on its host. They speak JSON lines over its stdin and stdout, so no key shows in
a process list, and no file system is shared.
"""
