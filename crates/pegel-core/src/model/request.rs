//! What a request for a model asks for, read so that no upstream can read more into it.

use std::borrow::Cow;
use std::fmt;
use std::fmt::NumBuffer;
use std::ops::Range;

use compact_str::CompactString;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::fields::{Field, Object, Seen};
use super::name::Text;
use super::prompt::{Place, Tally, Walk};
use super::{Api, Endpoint, json_text, unreadable};
use crate::pricing::{Bounds, Tier};
use crate::{Reason, Refusal};

/// What a provider's chat template adds to any prompt, and to one with tools.
const TEMPLATE_TOKENS: u64 = 64;
const TOOL_TEMPLATE_TOKENS: u64 = 1_024;
/// The description and instructions that a provider adds for one of its tools that the client runs.
const CLIENT_TOOL_TOKENS: u64 = 2_048;
const BYTES_PER_TOKEN: u64 = 4;
const TYPICAL_OUTPUT_TOKENS: u64 = 1_024;
const SEARCHES_WITHOUT_CAP: u64 = 10;
const LONGEST_MODEL_NAME: usize = 256;

/// A request for a model endpoint.
#[derive(Clone, Debug)]
pub struct ModelRequest {
    /// The API that it is for.
    pub api: Api,
    /// The model that it names.
    pub model: Option<CompactString>,
    /// The Unicode scalar values in the prompt's text.
    pub characters: u64,
    /// The most that it can consume.
    pub bounds: Bounds,
    /// Whether it asks for billed work that a stream does not show, or that goes on without the stream.
    pub asks_for_unseen_work: bool,
    /// Whether it pays for a web search that its answer does not report.
    pub always_searches: bool,
    /// Anthropic's `thinking.budget_tokens`, which the output cap must exceed.
    pub thinking_budget: u64,
    /// Whether it names models to fall back on, whose prices the hold would not cover.
    pub has_fallbacks: bool,
    text_bytes: u64,
    is_stream: bool,
    asks_for_usage: bool,
    /// How to make it ask for usage.
    usage_edit: Edit,
    /// How to give it an output cap that the API obeys; `None` if it has one.
    cap_edit: Option<Edit>,
    caps: SmallVec<(Range<usize>, u64), 2>,
}

/// Puts a value in place of `range`, inside fields that are not there yet.
#[derive(Clone, Debug, Default)]
struct Edit {
    range: Range<usize>,
    before: &'static str,
    after: &'static str,
}

impl ModelRequest {
    /// Reads a decoded body.
    ///
    /// # Errors
    /// The body is no JSON object, or an upstream could read it in another way.
    pub fn inspect(endpoint: Endpoint<'_>, body: &[u8]) -> Result<Self, Refusal> {
        let (start, text) = json_text(body)?;
        let first_field = start + text.find('{').map_or(0, |brace| brace + 1);
        let insert = |before, after| Edit { range: first_field..first_field, before, after };
        let mut reader = Reader {
            body,
            tally: Tally::default(),
            max_tool_calls: None,
            request: Self {
                api: endpoint.api,
                model: None,
                characters: 0,
                bounds: Bounds::default(),
                asks_for_unseen_work: false,
                always_searches: false,
                thinking_budget: 0,
                has_fallbacks: false,
                text_bytes: 0,
                is_stream: false,
                asks_for_usage: false,
                usage_edit: insert(r#""stream_options":{"include_usage":"#, "},"),
                cap_edit: match endpoint.api {
                    Api::Chat => Some(insert(r#""max_completion_tokens":"#, ",")),
                    Api::Responses => Some(insert(r#""max_output_tokens":"#, ",")),
                    Api::Messages => Some(insert(r#""max_tokens":"#, ",")),
                    Api::Gemini => Some(insert(r#""generationConfig":{"maxOutputTokens":"#, "},")),
                    Api::Embeddings => None,
                },
                caps: SmallVec::new(),
            },
        };
        reader.read_object(text, Object::Body).map_err(unreadable)?;
        let mut request = reader.finish();
        request.model = endpoint.model.map(CompactString::from).or(request.model);
        if request.model.as_ref().is_some_and(|name| name.len() > LONGEST_MODEL_NAME) {
            let message = format!("The model's name is longer than {LONGEST_MODEL_NAME} bytes.");
            return Err(Refusal::new(Reason::BadRequest, message));
        }
        Ok(request)
    }

    /// A request of which only the model, the prompt's tokens and the output cap are known, as from a log.
    ///
    /// # Errors
    /// The endpoint names a model that no request can name.
    pub fn of_size(
        endpoint: Endpoint<'_>,
        model: Option<&str>,
        input: u64,
        cap: Option<u64>,
    ) -> Result<Self, Refusal> {
        let empty = Self::inspect(endpoint, b"{}")?;
        Ok(Self {
            model: endpoint.model.or(model).map(CompactString::from),
            bounds: Bounds { input, output: empty.bounds.output.or(cap), ..empty.bounds },
            text_bytes: input.saturating_mul(BYTES_PER_TOKEN),
            ..empty
        })
    }

    /// The tokens that the call will probably use.
    pub fn estimated_tokens(&self) -> u64 {
        let output = self.bounds.output.unwrap_or(TYPICAL_OUTPUT_TOKENS);
        let input = self.text_bytes.div_ceil(BYTES_PER_TOKEN).max(1);
        output.saturating_mul(self.bounds.choices.max(1)).saturating_add(input)
    }

    /// Whether its answer reports usage only if the request is rewritten.
    pub fn must_ask_for_usage(&self) -> bool {
        self.api == Api::Chat && self.is_stream && !self.asks_for_usage
    }

    /// The body that was inspected, changed to ask for usage and to have no output cap above `cap`. All other
    /// bytes stay as they are. `None` if nothing needs to change.
    pub fn rewritten(&self, body: &[u8], cap: Option<u64>) -> Option<Vec<u8>> {
        let mut digits = NumBuffer::new();
        let mut edits = SmallVec::<(Edit, &str), 2>::new();
        if self.must_ask_for_usage() {
            edits.push((self.usage_edit.clone(), "true"));
        }
        if let Some(cap) = cap {
            let value = cap.format_into(&mut digits);
            let too_high = self.caps.iter().filter(|(_, stated)| *stated > cap || *stated == 0);
            let lowered = too_high.map(|(range, _)| Edit { range: range.clone(), ..Edit::default() });
            edits.extend(lowered.chain(self.cap_edit.clone()).map(|edit| (edit, value)));
        }
        if edits.is_empty() {
            return None;
        }
        edits.sort_by_key(|(edit, _)| edit.range.start);
        let mut changed = Vec::with_capacity(body.len() + 128);
        let mut copied = 0;
        for (edit, value) in edits {
            changed.extend_from_slice(body.get(copied..edit.range.start)?);
            copied = edit.range.end;
            let is_last_field = body.get(copied..)?.trim_ascii_start().starts_with(b"}");
            let after = if is_last_field { edit.after.trim_end_matches(',') } else { edit.after };
            changed.extend([edit.before, value, after].into_iter().flat_map(str::bytes));
        }
        changed.extend_from_slice(body.get(copied..)?);
        Some(changed)
    }
}

struct Reader<'b> {
    body: &'b [u8],
    request: ModelRequest,
    tally: Tally,
    max_tool_calls: Option<u64>,
}

impl<'b> Reader<'b> {
    fn read_object(&mut self, text: &'b str, object: Object) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(Fields { reader: self, object })?;
        deserializer.end()
    }

    /// Reads a field that is not part of the prompt. `Err` says what it must be.
    fn read_setting(&mut self, field: Field, value: &'b str) -> Result<(), Cow<'static, str>> {
        let start = value.as_ptr().addr() - self.body.as_ptr().addr();
        let replace = |before, after| Edit { range: start..start + value.len(), before, after };
        let insert = |before| Edit { range: start + 1..start + 1, before, after: "," };
        let (request, is_null) = (&mut self.request, value == "null");
        match field {
            Field::Cap { is_obeyed } if is_null => {
                request.cap_edit =
                    request.cap_edit.take().map(|edit| if is_obeyed { replace("", "") } else { edit });
            }
            Field::Cap { is_obeyed } => {
                request.caps.push((replace("", "").range, whole_number(value)?));
                request.cap_edit.take_if(|_| is_obeyed);
            }
            Field::IncludeUsage => {
                request.asks_for_usage = !is_null && flag(value)?;
                request.usage_edit = replace("", "");
            }
            Field::StreamOptions if is_null => request.usage_edit = replace(r#"{"include_usage":"#, "}"),
            Field::GenerationConfig if is_null => {
                request.cap_edit = Some(replace(r#"{"maxOutputTokens":"#, "}"))
            }
            _ if is_null => {}
            Field::StreamOptions => {
                request.usage_edit = insert(r#""include_usage":"#);
                self.read_nested(value, Object::StreamOptions)?;
            }
            Field::GenerationConfig => {
                request.cap_edit = Some(insert(r#""maxOutputTokens":"#));
                self.read_nested(value, Object::GenerationConfig)?;
            }
            Field::Nested(object) => {
                self.tally.hides_input |= matches!(object, Object::StoredPrompt);
                request.asks_for_unseen_work |= matches!(object, Object::Prediction);
                if value.starts_with('{') {
                    self.read_nested(value, object)?;
                }
            }
            Field::Model => request.model = Some(text(value)?.into()),
            Field::Stream => request.is_stream = flag(value)?,
            Field::Choices => request.bounds.choices = request.bounds.choices.max(whole_number(value)?),
            Field::Tier => request.bounds.service.tier = Tier::named(&text(value)?),
            Field::Speed => request.bounds.service.is_fast = text(value)?.eq_ignore_ascii_case("fast"),
            Field::Region => request.bounds.service.is_us_only = text(value)?.eq_ignore_ascii_case("us"),
            Field::MaxToolCalls => self.max_tool_calls = Some(whole_number(value)?),
            Field::ThinkingBudget => request.thinking_budget = whole_number(value)?,
            Field::Reference => self.tally.hides_input = true,
            Field::HostedTools => self.tally.has_hosted_tool = true,
            Field::Search => request.always_searches = true,
            Field::UnseenWork => request.asks_for_unseen_work |= value != "false",
            Field::Fallbacks => request.has_fallbacks = true,
            Field::Prompt(_) => {}
        }
        Ok(())
    }

    fn read_nested(&mut self, value: &'b str, object: Object) -> Result<(), Cow<'static, str>> {
        self.read_object(value, object).map_err(|error| format!("a plain object ({error} of it)").into())
    }

    fn finish(self) -> ModelRequest {
        let Self { mut request, mut tally, body, max_tool_calls } = self;
        request.always_searches |=
            request.api == Api::Chat && request.model.as_ref().is_some_and(|name| name.contains("-search-"));
        tally.has_hosted_tool |= request.always_searches;
        let template = TEMPLATE_TOKENS
            + if tally.has_tools { TOOL_TEMPLATE_TOKENS } else { 0 }
            + tally.client_tools * CLIENT_TOOL_TOKENS;
        // Of several caps an upstream obeys any one, and some take 0 for "no cap".
        let caps = || request.caps.iter().map(|(_, cap)| *cap);
        let is_capped = request.cap_edit.is_none() && caps().all(|cap| cap > 0);
        request.bounds.output =
            if request.api == Api::Embeddings { Some(0) } else { caps().max().filter(|_| is_capped) };
        // No token is shorter than a byte.
        request.bounds.input = (body.len() as u64).saturating_sub(tally.media_bytes) + template;
        request.bounds.hides_input = tally.hides_input || tally.has_hosted_tool;
        if tally.has_search {
            request.bounds.searches = max_tool_calls.max(tally.max_searches).unwrap_or(SEARCHES_WITHOUT_CAP);
        }
        request.bounds.searches = request.bounds.searches.max(request.always_searches.into());
        request.asks_for_unseen_work |= tally.has_hosted_tool;
        ModelRequest { characters: tally.characters, text_bytes: tally.text_bytes, ..request }
    }
}

struct Fields<'r, 'b> {
    reader: &'r mut Reader<'b>,
    object: Object,
}

impl<'b> Visitor<'b> for Fields<'_, 'b> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'b>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = Seen::default();
        while let Some(Text(name)) = fields.next_key()? {
            match seen.field(self.reader.request.api, self.object, &name).map_err(A::Error::custom)? {
                None => _ = fields.next_value::<IgnoredAny>()?,
                Some(Field::Prompt(place)) => {
                    self.reader.tally.has_tools |= place == Place::Data;
                    fields.next_value_seed(Walk { place, tally: &mut self.reader.tally })?;
                }
                Some(field) => {
                    let read = self.reader.read_setting(field, fields.next_value::<&RawValue>()?.get());
                    read.map_err(|wanted| A::Error::custom(format_args!("`{name}` must be {wanted}")))?;
                }
            }
        }
        Ok(())
    }
}

fn parse<'a, T: Deserialize<'a>>(value: &'a str, wanted: &'static str) -> Result<T, &'static str> {
    serde_json::from_str(value).map_err(|_| wanted)
}

fn flag(value: &str) -> Result<bool, &'static str> {
    parse(value, "true or false")
}

fn text(value: &str) -> Result<Cow<'_, str>, &'static str> {
    parse(value, "a string").map(|Text(text)| text)
}

fn whole_number(value: &str) -> Result<u64, &'static str> {
    parse(value.trim_suffix(".0"), "a whole number, 0 or more")
}
