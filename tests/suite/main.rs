//! The test suite. It is one binary, so that it links once.

mod command;
mod conformance;
mod devices;
mod doubles;
mod errors;
mod export;
mod faults;
mod formats;
mod gpus;
mod host;
mod kernels;
mod language;
mod library;
mod mutants;
mod notation;
mod outside;
mod page;
mod proofs;
mod queues;
mod random;
mod rgp;
mod schedules;
mod simplifier;
mod snapshots;
mod vendors;
