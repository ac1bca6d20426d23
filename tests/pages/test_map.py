import numpy as np

from diversa.pages._overview import map_of


def test_the_numbers_of_clusters_that_overlap_do_not_hide_each_other(rng):
    points = np.tile(rng.uniform(200, 400, (100, 2)), (3, 1))
    drawn = map_of(points, np.arange(300), np.repeat([0, 1, 2], 100), np.array([]), str)
    assert [dot.cluster for dot in drawn.centers] == [0, 1, 2]
    places = np.array([(dot.x, dot.y) for dot in drawn.centers])
    gaps = np.abs(places[:, None] - places).max(axis=2)
    assert gaps[np.triu_indices(3, 1)].min() > 20
