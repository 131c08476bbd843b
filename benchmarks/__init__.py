"""Races against real peers. docs/performance.md gives the method and the figures."""
