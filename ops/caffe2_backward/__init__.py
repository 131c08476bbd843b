"""The backward operators that only Caffe2 adds to a net, so that its saved training nets run.

Those that have the name of one of ours are not here: ours takes Caffe2's inputs as well.
"""
