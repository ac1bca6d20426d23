"""Write chosen rows, with all their columns, in the format that they were read from."""

from diversa.io._picks._output import check_output, write_picks

__all__ = ["check_output", "write_picks"]
