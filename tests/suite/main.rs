//! The test suite. It is one binary, so that it links once.

mod command;
mod devices;
mod errors;
mod hazards;
mod language;
mod library;
mod notation;
mod ops;
mod page;
mod proofs;
mod random;
mod schedules;
mod simplifier;
mod snapshots;
