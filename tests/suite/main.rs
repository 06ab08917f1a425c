//! The test suite. It is one binary, so that it links once.

mod command;
mod devices;
mod errors;
mod generator;
mod hazards;
mod library;
mod notation;
mod ops;
mod random;
mod snapshots;
