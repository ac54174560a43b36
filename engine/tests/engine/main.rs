//! Tests of the engine with a fake model, whose expected outputs are known.

#![allow(clippy::unwrap_used)]

mod answers;
mod buildings;
mod clouds;
mod commands;
mod control;
mod fake_grounder;
mod frames;
mod maps;
mod markers;
mod motion_policy;
mod names;
mod navigation;
mod object_map;
mod orders;
mod pointing;
mod real_scans;
mod robot;
mod rooms;
