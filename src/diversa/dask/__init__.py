"""Scores and duplicates of data that is spread over a Dask cluster."""

from diversa.dask._duplicates import duplicates
from diversa.dask._spectrum import spectrum, vendi

__all__ = ["duplicates", "spectrum", "vendi"]
