use serde_json::{Value, json};

use super::*;
use crate::pricing::Tier;

fn try_inspect(api: Api, body: &str) -> Result<ModelRequest, Refusal> {
    ModelRequest::inspect(Endpoint { api, model: None }, body.as_bytes())
}

fn inspect(api: Api, body: &Value) -> ModelRequest {
    try_inspect(api, &body.to_string()).unwrap()
}

fn user(content: Value) -> Value {
    json!({"model": "small", "messages": [{"role": "user", "content": content}]})
}

#[test]
fn characters_are_the_text_of_the_prompt() {
    let image =
        json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}});
    let source = |kind| json!([{"type": "document", "source": {"data": "12345", "type": kind}}]);
    let call = json!([{"type": "tool_use", "id": "t1", "name": "f", "input": {"url": "ab", "role": "cd"}}]);
    let tools = json!({"tools": [{"type": "function", "function": {"name": "f", "description": "does"}}]});
    let parts = json!([{"text": "abc"}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]);
    for (api, body, expected) in [
        (Api::Chat, user("ä😀\n".into()), 3),
        (Api::Chat, user(json!([{"type": "text", "text": "ab"}, image])), 2),
        (Api::Chat, tools, 5),
        (Api::Chat, json!({"messages": [{"role": "x".repeat(500)}], "user": "someone"}), 500),
        (Api::Messages, user(source("base64")), 0),
        (Api::Messages, user(source("text")), 5),
        (Api::Messages, user(call), 5),
        (Api::Responses, json!({"instructions": "ab", "input": "cde"}), 5),
        (Api::Chat, json!({"response_format": {"type": "json_schema", "json_schema": {"name": "abc"}}}), 3),
        (Api::Chat, json!({"prediction": {"type": "content", "content": "abc"}}), 3),
        (Api::Responses, json!({"prompt": {"id": "p", "variables": {"url": "abc", "b": image}}}), 3),
        (Api::Responses, json!({"text": {"verbosity": "low", "format": {"description": "ab"}}}), 2),
        (Api::Messages, json!({"output_config": {"format": {"schema": {"title": "abc"}}}}), 3),
        (Api::Gemini, json!({"generationConfig": {"responseSchema": {"description": "abc"}}}), 3),
        (Api::Embeddings, json!({"input": ["ab", "c"]}), 3),
        (Api::Gemini, json!({"contents": [{"role": "user", "parts": parts}]}), 3),
    ] {
        assert_eq!(inspect(api, &body).characters, expected, "{body}");
    }
    assert_eq!(try_inspect(Api::Responses, r#"{"input":"\u00e4\ud83d\ude00"}"#).unwrap().characters, 2);
}

#[test]
fn the_output_bound_is_the_highest_cap_that_an_upstream_could_obey() {
    for (api, body, expected) in [
        (Api::Chat, json!({"max_tokens": 1, "max_completion_tokens": 10_000}), Some(10_000)),
        (Api::Chat, json!({"max_tokens": 7.0, "max_completion_tokens": null}), Some(7)),
        (Api::Chat, json!({"max_tokens": 0, "max_completion_tokens": 5}), None),
        (Api::Chat, json!({"max_tokens": 5, "n_predict": 50}), Some(50)),
        (Api::Chat, json!({"max_output_tokens": 1}), None),
        (Api::Responses, json!({"max_tokens": 1}), None),
        (Api::Messages, json!({"max_tokens": 9}), Some(9)),
        (Api::Embeddings, json!({}), Some(0)),
        (Api::Gemini, json!({"generationConfig": {"max_output_tokens": 8}}), Some(8)),
        (Api::Gemini, json!({"maxOutputTokens": 8}), None),
    ] {
        assert_eq!(inspect(api, &body).bounds.output, expected, "{body}");
    }
    let request =
        inspect(Api::Chat, &json!({"n": 3, "max_tokens": 10, "service_tier": "priority", "input": "12345"}));
    assert_eq!((request.bounds.choices, request.bounds.service.tier), (3, Tier::Priority));
    assert_eq!(request.estimated_tokens(), 32);
}

#[test]
fn input_that_the_body_does_not_show_is_noticed() {
    for (api, body) in [
        (Api::Chat, user(json!([{"Image_URL": {"url": "https://example.org/a.png"}}]))),
        (Api::Chat, json!({"messages": [{"role": "assistant", "audio": {"id": "a1"}}]})),
        (Api::Chat, user(json!([{"type": "hologram"}]))),
        (Api::Responses, json!({"previous_response_id": "r1"})),
        (Api::Responses, json!({"input": [{"id": "m1"}]})),
        (Api::Responses, json!({"tools": [{"type": "file_search"}]})),
        (Api::Gemini, json!({"cachedContent": "c1"})),
        (Api::Gemini, json!({"contents": [{"parts": [{"file_data": {"file_uri": "f"}}]}]})),
    ] {
        assert!(inspect(api, &body).bounds.hides_input, "{body}");
    }
    let mut plain = user(json!([{"type": "tool_result", "tool_use_id": "t", "content": "ä".repeat(99)}]));
    plain["previous_response_id"] = Value::Null;
    let bounds = inspect(Api::Messages, &plain).bounds;
    assert!(!bounds.hides_input && bounds.input > plain.to_string().len() as u64);
    let search = json!({"tools": [{"type": "web_search_20250305", "max_uses": 3}]});
    assert_eq!(inspect(Api::Messages, &search).bounds.searches, 3);
}

#[test]
fn a_body_with_two_readings_is_refused() {
    let deep = format!(r#"{{"messages":{}{}}}"#, "[".repeat(5_000), "]".repeat(5_000));
    for (api, body, cause) in [
        (Api::Chat, r#"{"model":"a","mod\u0065l":"b"}"#, "`model` is there twice"),
        (Api::Chat, r#"{"max_tokens":1,"MAX_TOKENS":9}"#, "spelled exactly"),
        (Api::Chat, "{\"max_to\u{212a}en\u{17f}\":9}", "spelled exactly"),
        (Api::Chat, r#"{"max_tokens":"9"}"#, "whole number"),
        (Api::Chat, r#"{"max_tokens":-1}"#, "whole number"),
        (Api::Chat, r#"{"n":1e3}"#, "whole number"),
        (Api::Chat, r#"{"stream":1}"#, "true or false"),
        (Api::Chat, r#"{"stream_options":{"include_usage":true,"include_usage":false}}"#, "twice"),
        (Api::Chat, r#"{"model":"a"}{"model":"b"}"#, "trailing"),
        (Api::Chat, "[]", "an object"),
        (Api::Chat, "", "EOF"),
        (Api::Chat, &deep, "recursion"),
        (Api::Gemini, r#"{"generationConfig":{},"generation_config":{}}"#, "twice"),
    ] {
        let message = try_inspect(api, body).unwrap_err().message.unwrap();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_rewritten_body_asks_for_usage_and_has_the_lower_cap() {
    let rewrite = |api, body: &str, cap| {
        let changed = try_inspect(api, body).unwrap().rewritten(body.as_bytes(), cap)?;
        Some(String::from_utf8(changed).unwrap())
    };
    let with_options = |options: &str| format!("\u{feff} {{\"stream\":true,\"stream_options\":{options}}}");
    for options in ["null", "{}", r#"{"include_usage":false}"#, r#"{"include_usage":null}"#] {
        assert_eq!(
            rewrite(Api::Chat, &with_options(options), None),
            Some(with_options(r#"{"include_usage":true}"#))
        );
    }
    assert_eq!(rewrite(Api::Chat, &with_options(r#"{"include_usage":true}"#), None), None);
    assert_eq!(rewrite(Api::Messages, r#"{"stream":true}"#, None), None);
    for (api, body, expected) in [
        (
            Api::Chat,
            r#"{"stream":true}"#,
            r#"{"stream_options":{"include_usage":true},"max_completion_tokens":5,"stream":true}"#,
        ),
        (
            Api::Chat,
            r#"{"max_tokens":2, "max_completion_tokens":90}"#,
            r#"{"max_tokens":2, "max_completion_tokens":5}"#,
        ),
        (Api::Chat, r#"{"max_tokens":null}"#, r#"{"max_tokens":5}"#),
        (Api::Responses, r#"{"max_tokens":9}"#, r#"{"max_output_tokens":5,"max_tokens":5}"#),
        (Api::Gemini, "{}", r#"{"generationConfig":{"maxOutputTokens":5}}"#),
        (
            Api::Gemini,
            r#"{"generation_config":{"a":1.10}}"#,
            r#"{"generation_config":{"maxOutputTokens":5,"a":1.10}}"#,
        ),
    ] {
        assert_eq!(rewrite(api, body, Some(5)).as_deref(), Some(expected));
    }
}

#[test]
fn other_bodies_count_all_their_text() {
    assert_eq!(count_characters(br#"{"role":"\u00e4b","more":[{"url":"c"},1]}"#), 3);
    assert_eq!(count_characters("{ä".as_bytes()), 2);
    assert_eq!(count_characters(b"a\x80\x80"), 3);
}

#[test]
fn items_are_counted_in_one_array() {
    assert_eq!(count_items(br#"{"other":[1],"ids":[1,[2,3],{}]}"#, "ids"), Ok(3));
    assert_eq!(count_items(br#"{"batch":{"IDs":[]}}"#, "batch.ids"), Ok(0));
    assert_eq!(count_items(b"[1,2]", ""), Ok(2));
    for body in [r#"{"ids":[1],"Ids":[1,2]}"#, r#"{"ids":"1,2"}"#, "{}", "ids=1", r#"{"ids":[]} 1"#] {
        assert!(count_items(body.as_bytes(), "ids").is_err(), "{body}");
    }
}

#[test]
fn a_loop_with_tools_that_the_client_runs_hides_nothing() {
    let caller = json!({"type": "direct"});
    let turn = user(json!([{"type": "tool_use", "id": "t", "name": "f", "input": {}, "caller": caller}]));
    assert!(!inspect(Api::Messages, &turn).bounds.hides_input);
    let items = json!({"input": [
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}", "caller": caller},
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"]}},
        {"type": "local_shell_call_output", "id": "c", "output": "a"},
        {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
        {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"}]});
    assert!(!inspect(Api::Responses, &items).bounds.hides_input);
    let with_tool = |kind| inspect(Api::Messages, &json!({"tools": [{"type": kind}]}));
    for kind in ["bash_20250124", "text_editor_20250728", "memory_20250818", "local_shell", "apply_patch"] {
        let request = with_tool(kind);
        assert!(!request.bounds.hides_input && !request.asks_for_unseen_work, "{kind}");
        assert!(request.bounds.input > with_tool("custom").bounds.input + 2_000, "{kind}");
    }
    assert!(with_tool("bash_code_execution").bounds.hides_input);
}

#[test]
fn gemini_settings_in_a_chat_are_noticed() {
    let with = |google| inspect(Api::Chat, &json!({"extra_body": {"google": google}}));
    assert!(with(json!({"cached_content": "c1"})).bounds.hides_input);
    assert!(with(json!({"cachedContent": "c1"})).bounds.hides_input);
    assert!(with(json!({"thinking_config": {}})).asks_for_unseen_work);
    let other = with(json!({"safety_settings": []}));
    assert!(!other.bounds.hides_input && !other.asks_for_unseen_work);
}
