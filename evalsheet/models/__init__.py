"""One adapter a file, and the wrappers (cache, retry, budget, deadline) that fit any of them."""
