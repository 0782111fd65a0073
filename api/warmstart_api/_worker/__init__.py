"""Run queued jobs, each attempt in a process of its own.

    worker ──▶ launcher ──fork──▶ job process
    leases     imports            the library

The worker alone talks to the database, so a job that hogs its interpreter, crashes or is
killed never stops a heartbeat.
"""
