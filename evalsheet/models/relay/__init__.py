"""`--relay`: an application's own model calls pass through the cache, the caps and the recordings.

`lanes.py` ties each call to its case, `server.py` takes it in, `call.py` reads it, and
`forwarding.py` answers it.
"""
