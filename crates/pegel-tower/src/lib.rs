//! Pegel.

mod failure;

pub use failure::Failure;
