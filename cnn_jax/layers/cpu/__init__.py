"""Faster ways to compute the same things on a CPU. docs/performance.md gives the reasons for each choice."""
