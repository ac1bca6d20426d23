"""The experiments of Ortega, Cabañas and Masegosa (2022) on training ensembles for diversity."""
