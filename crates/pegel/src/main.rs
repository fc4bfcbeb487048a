//! Pegel.

fn main() {}
