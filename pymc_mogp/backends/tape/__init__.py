"""Values and gradients of small graphs at the speed of compiled code, with nothing to compile.

Around a solver's routine, a model is a few hundred operations on a few numbers. NumPy takes a millisecond for them, and
Numba many seconds to compile them for each new data set. So `record` writes them down as a Wengert list, which one
routine, compiled once per machine, plays forwards and backwards (Griewank and Walther 2008, "Evaluating derivatives").
"""
