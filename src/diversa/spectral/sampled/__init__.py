"""The full score in linear time: a mean over rows, which a sample of the rows estimates.

Take K for the covariance of a Gaussian process, and observe each row of weight p with noise t / p.
Let v(t) be the variance that the other rows leave at a row. Over rows drawn by weight, the mean of
``t v / (t + p v)`` is the sum of ``l t / (l + t)`` over the eigenvalues l. That function of t fixes
the spectrum, so a histogram of the spectrum is fitted to it.

The interval adds, in quadrature, a jackknife over the drawn rows and an empirical range for each
bias. With m landmarks, it takes about 16 m^2 bytes, 100 MB per thread, and 60 bytes per row. On a
GPU, the host waits for the device every 4,096 rows.
"""
