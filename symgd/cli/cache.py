"""Show where compiled kernels are kept, or remove them.

Set SYMGD_CACHE_DIR to keep them somewhere else.
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("--clear", action="store_true", help="remove every cached kernel")


def run(options: argparse.Namespace) -> int:
    """Print the folder and its size."""
    from symgd.runtime import cache

    if options.clear:
        print(f"Removed: {cache.clear()}")
    entries = cache.entries()
    used = sum(status.st_size for status in entries.values())
    print(f"Folder:  {cache.directory()}")
    print(f"Kernels: {len(entries)}")
    print(f"Size:    {used / 2**20:.1f} MiB of at most {cache.MOST_BYTES / 2**20:.0f}")
    return 0
