//! Pegel.
