//! Requests for models, and the sizes of other bodies.

use pegel_core::model::{Api, Endpoint, ModelRequest, count_characters, count_items};
use serde_json::Value;

use crate::mutation::{self, pick};

const CHAT: [&str; 3] = [
    r#"{"model":"small","stream":true,"max_tokens":100,"n":2,"messages":[{"role":"user","content":"Grüße\n"}]}"#,
    r#"{"stream_options":{"include_usage":false},"stream":true,"max_completion_tokens":null,"max_tokens":7}"#,
    r#"{ "stream_options" : { }, "stream":true, "max_completion_tokens":50, "tools":[{"type":"function"}],
        "messages":[{"content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]}]}"#,
];
const RESPONSES: [&str; 2] = [
    r#"{"model":"small","input":"Hi 1","max_output_tokens":100,"previous_response_id":"r1"}"#,
    r#"{"input":[{"role":"user","content":"Hi"}],"tools":[{"type":"web_search"}],"max_tool_calls":3}"#,
];
const MESSAGES: [&str; 2] = [
    r#"{"model":"small","max_tokens":100,"system":"Be brief","messages":[{"role":"user","content":"Hi"}]}"#,
    r#"{"max_tokens":0,"thinking":{"type":"enabled"},"tools":[{"type":"web_search_1","max_uses":2}]}"#,
];
const GEMINI: [&str; 3] = [
    r#"{"contents":[{"parts":[{"text":"Hi"}]}],"generationConfig":{"maxOutputTokens":9,"candidateCount":2}}"#,
    r#"{"generation_config":{"max_output_tokens":100},"contents":[{"parts":[{"inlineData":{"data":"AAAA"}}]}]}"#,
    r#"{"generationConfig":null,"contents":[]}"#,
];

/// Where an API has its output cap, the field that it obeys first.
fn caps(api: Api) -> &'static [&'static str] {
    match api {
        Api::Chat => &["/max_completion_tokens", "/max_tokens"],
        Api::Responses => &["/max_output_tokens"],
        Api::Gemini => &["/generationConfig/maxOutputTokens", "/generation_config/max_output_tokens"],
        _ => &["/max_tokens"],
    }
}

fn json(body: &[u8]) -> Option<Value> {
    serde_json::from_slice(body).ok()
}

#[test]
fn the_hold_covers_what_an_upstream_reads_and_a_rewrite_changes_only_that() {
    let apis: [(Api, &[&str]); 4] = [
        (Api::Chat, &CHAT),
        (Api::Responses, &RESPONSES),
        (Api::Messages, &MESSAGES),
        (Api::Gemini, &GEMINI),
    ];
    for (api, samples) in apis {
        let inspect = |body: &[u8]| ModelRequest::inspect(Endpoint { api, model: None }, body);
        mutation::bytes(samples, |body, random| {
            let Ok(request) = inspect(body) else { return false };
            assert!(request.characters <= body.len() as u64);
            assert!(request.estimated_tokens() > 0);
            let sent = json(body).unwrap_or_default();
            for stated in caps(api).iter().filter_map(|place| sent.pointer(place)?.as_u64()) {
                assert!(request.bounds.output.is_none_or(|bound| stated > 0 && bound >= stated));
            }
            let cap = pick(&[1, 8, 1_000], random);
            let changed = request.rewritten(body, Some(cap)).unwrap_or_else(|| body.to_vec());
            let forwarded = inspect(&changed).unwrap();
            assert!(forwarded.bounds.output.unwrap() <= cap, "{}", changed.escape_ascii());
            assert!(!forwarded.must_ask_for_usage());
            assert_eq!((forwarded.model, forwarded.characters), (request.model, request.characters));
            let is_setting =
                |name: &str| name.starts_with("max_") || name.starts_with("gen") || name == "stream_options";
            for (name, value) in sent.as_object().into_iter().flatten().filter(|(name, _)| !is_setting(name))
            {
                assert_eq!(&json(&changed).unwrap()[name], value);
            }
            true
        });
    }
}

fn characters_in_strings(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.chars().count() as u64,
        Value::Array(items) => items.iter().map(characters_in_strings).sum(),
        Value::Object(fields) => fields.values().map(characters_in_strings).sum(),
        _ => 0,
    }
}

#[test]
fn sizes_are_at_least_what_a_json_reader_finds() {
    let samples = [r#"{"batch":{"ids":[1,"zwölf",[3,4],{"a":"\u00e4"}],"name":"x"},"ids":[]}"#, CHAT[2]];
    mutation::bytes(&samples, |body, _| {
        let (characters, items) = (count_characters(body), count_items(body, "batch.ids"));
        assert!(characters <= body.len() as u64);
        let Some(sent) = json(body) else { return false };
        assert!(characters >= characters_in_strings(&sent));
        if let (Ok(items), Some(ids)) = (items, sent.pointer("/batch/ids")) {
            assert_eq!(items, ids.as_array().unwrap().len() as u64);
        }
        true
    });
}
