"""Every setting, declared once for the flag, the config file and the Python keyword.

Nothing here imports numpy, so that `--help` is instant.
"""
