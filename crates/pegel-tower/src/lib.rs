//! Pegel.

pub mod body;
mod failure;
pub mod identity;

pub use failure::Failure;
