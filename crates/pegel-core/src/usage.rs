//! What a model call consumed.

use serde::{Deserialize, Serialize};

/// The tokens of one call, by the price they have. No token is in two classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// Input that is in none of the other input classes.
    pub input: u64,
    /// Input read from the provider's cache.
    pub cached_input: u64,
    /// Input written to the provider's cache for its default time.
    pub cache_write: u64,
    /// Input written to the provider's cache for an hour.
    pub cache_write_1h: u64,
    /// Audio input.
    pub audio_input: u64,
    /// Output that is in none of the other output classes.
    pub output: u64,
    /// Reasoning, shown or not.
    pub reasoning: u64,
    /// Audio output.
    pub audio_output: u64,
    /// Image output.
    pub image_output: u64,
    /// Web searches that the provider ran. These are calls, not tokens.
    pub searches: u64,
}

impl Usage {
    /// The tokens of all input classes.
    pub fn input_tokens(&self) -> u64 {
        let classes = [self.cached_input, self.cache_write, self.cache_write_1h, self.audio_input];
        classes.into_iter().fold(self.input, u64::saturating_add)
    }

    /// The tokens of all output classes.
    pub fn output_tokens(&self) -> u64 {
        let classes = [self.reasoning, self.audio_output, self.image_output];
        classes.into_iter().fold(self.output, u64::saturating_add)
    }

    /// What a `tokens` limit counts.
    pub fn tokens(&self) -> u64 {
        self.input_tokens().saturating_add(self.output_tokens())
    }
}
