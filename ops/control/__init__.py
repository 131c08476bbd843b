"""Control: counters and mutexes, nets within nets, and Python functions as operators."""
