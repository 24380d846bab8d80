"""Targets, which run the function under test, and the devices and backends that they run it on."""
