// Every kernel, as one module. `src/gpu` launches them, and relies on `src/ops` to have checked the shapes.

#include "attention.cu"
#include "cells.cu"
#include "decode.cu"
#include "elementwise.cu"
#include "gather.cu"
#include "norm.cu"
#include "optimiser.cu"
#include "position.cu"
#include "recurrent.cu"
#include "search.cu"
#include "sort.cu"
