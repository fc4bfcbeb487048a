//! Pegel.

pub mod body;
mod failure;

pub use failure::Failure;
