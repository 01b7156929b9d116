"""From a source's name to batches on the device.

readers/ find a source's splits; splits.py assigns them roles; images.py and preprocess.py make each example
fit the network; loader.py batches them; augment.py varies them inside the train step.
"""
