//! Compares every operator, forward and backward, with a reference built from candle's operators, on every backend of
//! the device in `GROUNDCAP_TEST_DEVICE`.

mod attention;
mod check;
mod cuda_graph;
mod decode;
mod gather;
mod graph;
mod linear;
mod norm;
mod points;
mod position;
mod sparse;
mod training;
