"""``torch.save(ensemble)`` and ``pickle`` store module paths, so the released ones still import."""

import sys
from types import ModuleType

from diversa.torch.ensembles import _ensemble, _fit, _p2b, _stack
from diversa.torch.ensembles.losses._cross_entropy import CrossEntropy
from diversa.torch.ensembles.losses._squared import Squared

_released_p2b = ModuleType("diversa.torch._p2b")
vars(_released_p2b).update(P2BLoss=_p2b.P2BLoss, CrossEntropy=CrossEntropy, Squared=Squared)

sys.modules["diversa.torch._ensemble"] = _ensemble
sys.modules["diversa.torch._outcome"] = _fit
sys.modules["diversa.torch._p2b"] = _released_p2b
sys.modules["diversa.torch._stack"] = _stack
