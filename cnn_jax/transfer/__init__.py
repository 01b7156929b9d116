"""Starting from a trained network.

backbone.py fits it to new data; probe.py and linear.py give it a new head; plan.py says what trains after
that; adapter.py keeps a LoRA run's changes in a small file.
"""
