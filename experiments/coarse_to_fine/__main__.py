"""The coarse-to-fine study. Run it again to go on where it stopped."""

from experiments.coarse_to_fine import cifar, classes, recovery, table
from experiments.runs import command

PARTS = {"table": table, "classes": classes, "recovery": recovery, "cifar": cifar}

if __name__ == "__main__":
    lab, parts = command("coarse_to_fine", __doc__, list(PARTS))
    for part in parts:
        PARTS[part].main(lab)
