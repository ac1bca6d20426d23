"""Combining members for a metric, and the size curve. Run it again to go on where it stopped."""

from experiments.blending import answers, regularizer, sizes, weights
from experiments.runs import command

PARTS = {"weights": weights, "answers": answers, "regularizer": regularizer, "sizes": sizes}

if __name__ == "__main__":
    lab, parts = command("blending", __doc__, list(PARTS))
    for part in parts:
        PARTS[part].main(lab)
