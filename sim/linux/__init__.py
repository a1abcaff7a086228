"""`/dev/accel/accel0` for programs that were written for the Linux driver.

A preloaded library (`preload.c`) forwards a `command`'s requests to the `server`. The `device`
checks them as the kernel does, and has one of the `accelerators` run each job.
"""
