//! The arguments and implementations of the subcommands.

pub mod assemble;
pub mod bench;
pub mod benchmark;
pub mod calibrate;
pub mod eval;
pub mod fit;
pub mod prepare;
pub mod score;
pub mod synth;
