"""The functions of ``vendi-score`` 0.0.3, with its signatures, and always exact.

Change ``from vendi_score import vendi`` to ``from diversa.compat import vendi``. The modules
``text_utils``, ``image_utils`` and ``molecule_utils`` follow it likewise.
"""

from diversa.compat import image_utils, molecule_utils, text_utils, vendi

__all__ = ["image_utils", "molecule_utils", "text_utils", "vendi"]
