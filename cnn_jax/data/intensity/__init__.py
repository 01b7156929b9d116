"""The intensity policy: selecting it from the training set, and mapping later inputs onto it.

summary.py measures one image, and bit_depth.py finds evidence of a white level in such summaries. policy.py
selects the training set's scale, and variation.py whether each image is normalized by its own percentiles.
adaptation.py maps the inputs of evaluation and prediction onto the stored scale. mixed_depths.py finds
images of another bit depth in either.
"""
