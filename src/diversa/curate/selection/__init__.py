"""Picking a diverse subset."""
