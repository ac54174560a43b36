//! Optimised CPU and CUDA operators, with their backward passes.
//!
//! A [`Backend`] selects the device and the precision, and its methods are the operators. They take and return f32
//! tensors, and flatten all leading axes into rows.

#![allow(unsafe_code, reason = "SIMD intrinsics, uninitialised buffers and CUDA are confined to this crate")]

mod backend;
mod coordinates;
mod cpu;
mod cuda_graph;
mod gpu;
mod graph;
mod index;
mod lazy;
mod lengths;
mod neighbour_table;
mod ops;
pub mod points;
mod process;
mod simd;
mod tensor_view;
pub mod testing;

pub use backend::{Backend, Precision, UnknownPrecision, is_out_of_gpu_memory};
pub use coordinates::{KernelMap, MAX_COORDINATE, SparseCoordinates, VoxelCoordinate};
pub use cuda_graph::CudaGraphCache;
pub use graph::{backward, split_rows};
pub use index::Index;
pub use lengths::Lengths;
pub use ops::attention::{Attention, PackedKeyValues};
pub use ops::decode::{BeamSearch, Hypothesis, KvCache, SearchPlan, TopTokens};
pub use ops::elementwise::{Activation, Dropout};
pub use ops::gather::Lattice;
pub use ops::linear::{Linear, Projection};
pub use ops::norm::{Epilogue, Moments};
pub use ops::optimiser::{Step, Update};
pub use ops::points::{NearestNeighbours, Points};
pub use ops::position::{Neighbours, PositionalEncoding};
pub use ops::sparse::Convolution;
pub use process::{configure_allocator, disable_candle_pool, read_cpu_name, set_thread_count};
