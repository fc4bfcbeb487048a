//! The fields of a request that bear on what it costs.

use super::Api;
use super::name::Folded;
use super::prompt::Place;

/// The objects that have such fields.
#[derive(Clone, Copy, Debug)]
pub(super) enum Object {
    Body,
    StreamOptions,
    GenerationConfig,
    /// What the answer must look like.
    Format,
    StoredPrompt,
    Prediction,
    Thinking,
    ExtraBody,
    /// Gemini's own settings on its OpenAI endpoint.
    Google,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Field {
    Model,
    Prompt(Place),
    /// An output cap. One that the API does not define can raise the bound, and never set it.
    Cap {
        is_obeyed: bool,
    },
    Choices,
    Stream,
    StreamOptions,
    IncludeUsage,
    GenerationConfig,
    /// More fields, if it is an object.
    Nested(Object),
    Tier,
    Speed,
    Region,
    MaxToolCalls,
    ThinkingBudget,
    /// Input that the provider has stored.
    Reference,
    HostedTools,
    Search,
    UnseenWork,
    Fallbacks,
}

/// The fields of one object so far.
#[derive(Default)]
pub(super) struct Seen(smallvec::SmallVec<&'static str, 12>);

impl Seen {
    /// What `name` is to the API.
    ///
    /// # Errors
    /// Upstreams would disagree: the field is there twice, or in a spelling that only some accept.
    pub(super) fn field(&mut self, api: Api, object: Object, name: &str) -> Result<Option<Field>, String> {
        let Some((proper, field)) = known(api, object, Folded::new(name).bytes()) else { return Ok(None) };
        let is_googles = api == Api::Gemini || matches!(object, Object::Google);
        if name != proper && !(is_googles && is_camel_case_of(name, proper)) {
            return Err(format!("`{proper}` must be spelled exactly so"));
        }
        if self.0.contains(&proper) {
            return Err(format!("`{name}` is there twice"));
        }
        self.0.push(proper);
        Ok(Some(field))
    }
}

fn known(api: Api, object: Object, folded: &[u8]) -> Option<(&'static str, Field)> {
    let cap = |is_obeyed| Field::Cap { is_obeyed };
    let schema = Field::Prompt(Place::Data);
    Some(match (object, folded) {
        (Object::Body, _) => return in_body(api, folded),
        (Object::StreamOptions, b"includeusage") => ("include_usage", Field::IncludeUsage),
        (Object::GenerationConfig, b"maxoutputtokens") => ("max_output_tokens", cap(true)),
        (Object::GenerationConfig, b"candidatecount") => ("candidate_count", Field::Choices),
        (Object::GenerationConfig | Object::Google, b"thinkingconfig") => {
            ("thinking_config", Field::UnseenWork)
        }
        (Object::GenerationConfig, b"responseschema") => ("response_schema", schema),
        (Object::GenerationConfig, b"responsejsonschema") => ("response_json_schema", schema),
        (Object::Format, b"jsonschema") => ("json_schema", schema),
        (Object::Format, b"schema") => ("schema", schema),
        (Object::Format, b"format") => ("format", schema),
        (Object::StoredPrompt, b"variables") => ("variables", Field::Prompt(Place::Variables)),
        (Object::Prediction, b"content") => ("content", Field::Prompt(Place::Content)),
        (Object::Thinking, b"budgettokens") => ("budget_tokens", Field::ThinkingBudget),
        (Object::ExtraBody, b"google") => ("google", Field::Nested(Object::Google)),
        (Object::Google, b"cachedcontent") => ("cached_content", Field::Reference),
        _ => return None,
    })
}

fn in_body(api: Api, folded: &[u8]) -> Option<(&'static str, Field)> {
    let cap = |is_obeyed| Field::Cap { is_obeyed };
    let content = Field::Prompt(Place::Content);
    Some(match folded {
        b"model" => ("model", Field::Model),
        b"messages" => ("messages", content),
        b"system" => ("system", content),
        b"input" => ("input", content),
        b"instructions" => ("instructions", content),
        b"contents" => ("contents", content),
        b"systeminstruction" => ("system_instruction", content),
        b"documents" => ("documents", content),
        b"tools" => ("tools", Field::Prompt(Place::Tools)),
        b"functions" => ("functions", Field::Prompt(Place::Data)),
        b"responseformat" => ("response_format", Field::Nested(Object::Format)),
        b"outputconfig" => ("output_config", Field::Nested(Object::Format)),
        b"outputformat" => ("output_format", Field::Nested(Object::Format)),
        b"text" if api == Api::Responses => ("text", Field::Nested(Object::Format)),
        b"maxtokens" => ("max_tokens", cap(matches!(api, Api::Chat | Api::Messages))),
        b"maxcompletiontokens" => ("max_completion_tokens", cap(api == Api::Chat)),
        b"maxoutputtokens" => ("max_output_tokens", cap(api == Api::Responses)),
        b"maxnewtokens" => ("max_new_tokens", cap(false)),
        b"npredict" => ("n_predict", cap(false)),
        b"n" => ("n", Field::Choices),
        b"bestof" => ("best_of", Field::Choices),
        b"stream" => ("stream", Field::Stream),
        b"streamoptions" => ("stream_options", Field::StreamOptions),
        b"generationconfig" if api == Api::Gemini => ("generation_config", Field::GenerationConfig),
        b"servicetier" => ("service_tier", Field::Tier),
        b"speed" if api == Api::Messages => ("speed", Field::Speed),
        b"thinking" if api == Api::Messages => ("thinking", Field::Nested(Object::Thinking)),
        b"inferencegeo" => ("inference_geo", Field::Region),
        b"maxtoolcalls" => ("max_tool_calls", Field::MaxToolCalls),
        b"previousresponseid" => ("previous_response_id", Field::Reference),
        b"conversation" => ("conversation", Field::Reference),
        b"prompt" => ("prompt", Field::Nested(Object::StoredPrompt)),
        b"cachedcontent" => ("cached_content", Field::Reference),
        b"extrabody" => ("extra_body", Field::Nested(Object::ExtraBody)),
        b"google" => ("google", Field::Nested(Object::Google)),
        b"container" => ("container", Field::HostedTools),
        b"mcpservers" => ("mcp_servers", Field::HostedTools),
        b"websearchoptions" => ("web_search_options", Field::Search),
        b"reasoning" => ("reasoning", Field::UnseenWork),
        b"reasoningeffort" => ("reasoning_effort", Field::UnseenWork),
        b"prediction" => ("prediction", Field::Nested(Object::Prediction)),
        b"audio" => ("audio", Field::UnseenWork),
        b"background" => ("background", Field::UnseenWork),
        b"models" => ("models", Field::Fallbacks),
        b"fallbacks" => ("fallbacks", Field::Fallbacks),
        _ => return None,
    })
}

fn is_camel_case_of(name: &str, snake_case: &str) -> bool {
    let words = snake_case.split('_').enumerate();
    name.bytes().eq(words.flat_map(|(word, letters)| {
        let capital = move |(index, letter): (usize, u8)| {
            if word > 0 && index == 0 { letter.to_ascii_uppercase() } else { letter }
        };
        letters.bytes().enumerate().map(capital)
    }))
}
