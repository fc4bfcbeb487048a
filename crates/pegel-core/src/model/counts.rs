//! Each provider's usage object, as disjoint classes.

use serde::Deserialize;

use super::Api;
use super::name::Text;
use crate::Usage;
use crate::pricing::{Service, Tier};

/// Updates `usage` and `service` from a usage object. `None` if it is not one of the API's.
pub(super) fn apply(api: Api, json: &[u8], usage: &mut Usage, service: &mut Service) -> Option<()> {
    let json = str::from_utf8(json).ok()?;
    *usage = match api {
        Api::Messages => serde_json::from_str::<Anthropic<'_>>(json).ok()?.update(*usage, service)?,
        Api::Gemini => serde_json::from_str::<Gemini<'_>>(json).ok()?.usage(service)?,
        _ => serde_json::from_str::<OpenAi>(json).ok()?.usage(api)?,
    };
    Some(())
}

/// Takes `part` out of `whole`, but never more than is there.
fn take(whole: &mut u64, part: Option<u64>) -> u64 {
    let taken = part.unwrap_or(0).min(*whole);
    *whole -= taken;
    taken
}

/// Some compatible servers send the names of both Chat Completions and Responses.
#[derive(Deserialize)]
struct OpenAi {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<OpenAiDetails>,
    input_tokens_details: Option<OpenAiDetails>,
    completion_tokens_details: Option<OpenAiDetails>,
    output_tokens_details: Option<OpenAiDetails>,
}

#[derive(Default, Deserialize)]
struct OpenAiDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    audio_tokens: Option<u64>,
    image_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl OpenAi {
    fn usage(self, api: Api) -> Option<Usage> {
        let is_embedding = api == Api::Embeddings;
        let mut input =
            self.prompt_tokens.max(self.input_tokens).or(self.total_tokens.filter(|_| is_embedding))?;
        let stated = self.completion_tokens.max(self.output_tokens);
        // Some providers count reasoning in the total only.
        let implied = self.total_tokens.map(|total| total.saturating_sub(input));
        let mut output = if is_embedding { 0 } else { stated.max(implied)? };
        let read = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        let written = self.completion_tokens_details.or(self.output_tokens_details).unwrap_or_default();
        Some(Usage {
            cache_write: take(&mut input, read.cache_write_tokens),
            audio_input: take(&mut input, read.audio_tokens),
            cached_input: take(&mut input, read.cached_tokens),
            input,
            audio_output: take(&mut output, written.audio_tokens),
            image_output: take(&mut output, written.image_tokens),
            reasoning: take(&mut output, written.reasoning_tokens),
            output,
            ..Usage::default()
        })
    }
}

#[derive(Deserialize)]
struct Anthropic<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_creation: Option<AnthropicDetails>,
    output_tokens_details: Option<AnthropicDetails>,
    server_tool_use: Option<AnthropicDetails>,
    service_tier: Option<Text<'a>>,
    speed: Option<Text<'a>>,
    inference_geo: Option<Text<'a>>,
    iterations: Option<Vec<Anthropic<'a>>>,
}

#[derive(Default, Deserialize)]
struct AnthropicDetails {
    ephemeral_1h_input_tokens: Option<u64>,
    thinking_tokens: Option<u64>,
    web_search_requests: Option<u64>,
}

impl Anthropic<'_> {
    /// Counts are cumulative, and a later report leaves out those that have not changed.
    fn update(self, earlier: Usage, service: &mut Service) -> Option<Usage> {
        service.tier = self.service_tier.map_or(service.tier, |Text(name)| Tier::named(&name));
        service.is_fast = self.speed.map_or(service.is_fast, |Text(speed)| speed == "fast");
        service.is_us_only = self.inference_geo.map_or(service.is_us_only, |Text(region)| region == "us");
        // The totals cover the `message` iterations only. Others, such as compaction, are billed on top.
        let others = self.iterations.iter().flatten();
        let others = others.filter(|step| step.kind.as_ref().is_some_and(|Text(kind)| kind != "message"));
        let with_others = |total: u64, count: fn(&Self) -> Option<u64>| {
            others.clone().filter_map(count).fold(total, u64::saturating_add)
        };
        let written = self.cache_creation_input_tokens;
        let written = written.unwrap_or(earlier.cache_write.saturating_add(earlier.cache_write_1h));
        let mut cache_write = with_others(written, |step| step.cache_creation_input_tokens);
        let mut output = with_others(self.output_tokens?, |step| step.output_tokens);
        let for_an_hour = self.cache_creation.unwrap_or_default().ephemeral_1h_input_tokens;
        let read = self.cache_read_input_tokens.unwrap_or(earlier.cached_input);
        Some(Usage {
            input: with_others(self.input_tokens.unwrap_or(earlier.input), |step| step.input_tokens),
            cached_input: with_others(read, |step| step.cache_read_input_tokens),
            cache_write_1h: take(&mut cache_write, for_an_hour.or(Some(earlier.cache_write_1h))),
            cache_write,
            reasoning: take(&mut output, self.output_tokens_details.unwrap_or_default().thinking_tokens),
            output,
            searches: self
                .server_tool_use
                .unwrap_or_default()
                .web_search_requests
                .unwrap_or(earlier.searches),
            ..Usage::default()
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gemini<'a> {
    prompt_token_count: Option<u64>,
    cached_content_token_count: Option<u64>,
    tool_use_prompt_token_count: Option<u64>,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
    #[serde(borrow)]
    prompt_tokens_details: Option<Vec<Modality<'a>>>,
    cache_tokens_details: Option<Vec<Modality<'a>>>,
    candidates_tokens_details: Option<Vec<Modality<'a>>>,
    service_tier: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Modality<'a> {
    #[serde(borrow)]
    modality: Option<Text<'a>>,
    token_count: Option<u64>,
}

impl Gemini<'_> {
    fn usage(self, service: &mut Service) -> Option<Usage> {
        let count = |details: &Option<Vec<Modality<'_>>>, wanted: &str| {
            let is_wanted =
                |entry: &&Modality<'_>| entry.modality.as_ref().is_some_and(|name| name.0 == wanted);
            details.iter().flatten().find(is_wanted).and_then(|entry| entry.token_count)
        };
        service.tier = self.service_tier.map_or(service.tier, |Text(name)| Tier::named(&name));
        let (mut input, mut output) = (self.prompt_token_count?, self.candidates_token_count.unwrap_or(0));
        let cached_audio = count(&self.cache_tokens_details, "AUDIO").unwrap_or(0);
        let audio = count(&self.prompt_tokens_details, "AUDIO").map(|all| all.saturating_sub(cached_audio));
        Some(Usage {
            cached_input: take(&mut input, self.cached_content_token_count),
            audio_input: take(&mut input, audio),
            input: input.saturating_add(self.tool_use_prompt_token_count.unwrap_or(0)),
            audio_output: take(&mut output, count(&self.candidates_tokens_details, "AUDIO")),
            image_output: take(&mut output, count(&self.candidates_tokens_details, "IMAGE")),
            output,
            reasoning: self.thoughts_token_count.unwrap_or(0),
            ..Usage::default()
        })
    }
}
