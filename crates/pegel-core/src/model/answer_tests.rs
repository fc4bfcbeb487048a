use bytes::Bytes;
use serde_json::{Value, json};

use super::*;
use crate::Usage;
use crate::pricing::{Service, Tier};

fn events(documents: &[Value], line_end: &str) -> String {
    let event = |document| format!(": ping{line_end}event: e{line_end}data: {document}{line_end}{line_end}");
    documents.iter().map(event).collect()
}

/// The report, which must be the same wherever the answer is cut in two.
fn read(api: Api, is_event_stream: bool, answer: &str) -> Report {
    let reports = (0..=answer.len()).map(|cut| {
        let mut reader = AnswerReader::new(api, Service::default(), is_event_stream);
        let (start, end) = answer.as_bytes().split_at(cut);
        reader.read(start);
        reader.read(end);
        *reader.report()
    });
    reports.reduce(|first, other| (assert_eq!(format!("{first:?}"), format!("{other:?}")), first).1).unwrap()
}

fn chunk(text: &str) -> Value {
    json!({"choices": [{"delta": {"content": text}}], "usage": null})
}

fn chat_usage() -> Value {
    json!({"choices": [], "service_tier": "flex", "usage": {
        "prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10, "audio_tokens": null},
        "completion_tokens_details": {"reasoning_tokens": 20}}})
}

const USAGE: Usage = Usage {
    input: 30,
    cached_input: 60,
    cache_write: 10,
    cache_write_1h: 0,
    audio_input: 0,
    output: 10,
    reasoning: 20,
    audio_output: 0,
    image_output: 0,
    searches: 0,
};

#[test]
fn chat_is_read_streamed_or_not() {
    let decoy = r#"\"},"usage":{"prompt_tokens":1,"completion_tokens":1}}"#;
    for line_end in ["\n", "\r\n", "\r"] {
        let report = read(Api::Chat, true, &events(&[chunk(decoy), chat_usage()], line_end));
        assert_eq!((report.usage, report.service.tier), (Some(USAGE), Tier::Flex));
        assert_eq!((report.is_final, report.text_bytes), (true, decoy.len() as u64));
    }
    let report = read(Api::Chat, false, &format!("{:#}", chat_usage()));
    assert_eq!((report.usage, report.is_up_to_date), (Some(USAGE), true));
    let only_in_total = r#"{"usage":{"prompt_tokens":1,"completion_tokens":2,"total_tokens":9}}"#;
    assert_eq!(read(Api::Chat, false, only_in_total).usage.unwrap().output, 8);
    assert_eq!(
        read(Api::Embeddings, false, r#"{"data":[{}],"usage":{"prompt_tokens":4}}"#).usage.unwrap().input,
        4
    );
}

#[test]
fn what_is_no_count_is_no_evidence() {
    for usage in
        [json!({}), json!({"prompt_tokens": 0, "completion_tokens": 0}), json!({"prompt_tokens": -5})]
    {
        assert_eq!(read(Api::Chat, false, &json!({"usage": usage}).to_string()).usage, None);
    }
    let echoed = json!({"response": {"metadata": {"usage": {"input_tokens": 1, "output_tokens": 1}}}});
    assert_eq!(read(Api::Responses, false, &echoed.to_string()).usage, None);
}

#[test]
fn responses_report_usage_in_their_last_event() {
    let usage = json!({"input_tokens": 100, "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20},
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10}});
    let output = json!([{"type": "web_search_call"}, {"content": [{"text": "Hi"}]}]);
    let stream = [
        json!({"type": "response.created", "response": {"usage": null, "error": null}}),
        json!({"type": "response.output_text.delta", "delta": "Hi"}),
        json!({"type": "response.incomplete", "response": {"output": output, "usage": usage}}),
    ];
    let report = read(Api::Responses, true, &events(&stream, "\n"));
    assert_eq!(report.usage, Some(Usage { searches: 1, ..USAGE }));
    assert_eq!((report.is_final, report.has_failed, report.text_bytes), (true, false, 2));
}

#[test]
fn anthropic_counts_are_cumulative() {
    let first = json!({"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 14,
        "cache_creation": {"ephemeral_1h_input_tokens": 4}, "output_tokens": 1, "speed": "fast"});
    let last = json!({"input_tokens": null, "cache_creation_input_tokens": 14, "output_tokens": 30,
        "output_tokens_details": {"thinking_tokens": 20}});
    let stream = [
        json!({"type": "message_start", "message": {"type": "message", "usage": first}}),
        json!({"type": "content_block_start", "content_block": {"type": "thinking"}}),
        json!({"type": "message_delta", "usage": last}),
        json!({"type": "message_stop"}),
    ];
    let begun = read(Api::Messages, true, &events(&stream[..1], "\n"));
    assert_eq!((begun.usage.unwrap().input, begun.is_up_to_date, begun.has_unseen_work), (30, false, false));
    let report = read(Api::Messages, true, &events(&stream, "\n"));
    assert_eq!(report.usage, Some(Usage { cache_write_1h: 4, ..USAGE }));
    assert!(report.is_final && report.has_unseen_work && report.service.is_fast);
    let step = |kind| json!({"type": kind, "input_tokens": 5, "output_tokens": 2});
    let usage =
        json!({"input_tokens": 5, "output_tokens": 2, "iterations": [step("compaction"), step("message")]});
    assert_eq!(read(Api::Messages, false, &json!({"usage": usage}).to_string()).usage.unwrap().tokens(), 14);
}

#[test]
fn gemini_repeats_running_totals() {
    let chunk = |output| {
        json!({"candidates": [{"content": {"parts": [{"text": "a"}]}}], "usageMetadata": {
            "promptTokenCount": 85, "cachedContentTokenCount": 60, "toolUsePromptTokenCount": 10,
            "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 5}],
            "candidatesTokenCount": output, "thoughtsTokenCount": 20}})
    };
    let stream = [chunk(1), chunk(10)];
    for (is_event_stream, answer) in
        [(true, events(&stream, "\r\n")), (false, format!("{:#}", json!(stream)))]
    {
        let report = read(Api::Gemini, is_event_stream, &answer);
        assert_eq!(report.usage, Some(Usage { cache_write: 0, audio_input: 5, ..USAGE }));
        assert!(report.is_up_to_date && !report.is_final);
    }
}

#[test]
fn an_error_inside_a_stream_is_noticed() {
    for error in [json!({"error": {"message": "busy"}}), json!({"type": "error"}), json!({"error": "busy"})] {
        assert!(read(Api::Chat, true, &events(&[error], "\n")).has_failed);
    }
}

#[test]
fn only_the_usage_chunk_is_hidden_and_no_whole_event_waits() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..300 {
        let line_end = ["\n", "\r\n", "\r"][round % 3];
        let long = chunk(&"x".repeat(if round % 10 == 0 { 40_000 } else { 3 }));
        let shown = events(&[json!({"choices": []}), chunk("a"), long], line_end);
        let stream = Bytes::from(format!("{shown}{}data: [DONE]", events(&[chat_usage()], line_end)));
        let mut reader = AnswerReader::new(Api::Chat, Service::default(), true);
        let (mut relayed, mut start) = (Vec::new(), 0);
        while start < stream.len() {
            let end = stream.len().min(start + random.usize(1..=1 << (round % 13)));
            relayed.extend(reader.read_hiding_usage(stream.slice(start..end)));
            assert!(end < shown.len() || relayed.starts_with(shown.as_bytes()), "round {round}");
            start = end;
        }
        relayed.extend(reader.take_held());
        assert_eq!(String::from_utf8(relayed).unwrap(), format!("{shown}data: [DONE]"), "round {round}");
        assert_eq!(reader.report().usage, Some(USAGE));
    }
}

#[test]
fn a_line_that_never_ends_is_not_kept() {
    for start in ["data: {\"usage\":{\"a\":\"", "data: ", ""] {
        let mut reader = AnswerReader::new(Api::Chat, Service::default(), true);
        let pieces =
            [Bytes::from(start)].into_iter().chain(std::iter::repeat_n(vec![b'{'; 1_000].into(), 200));
        let relayed: usize = pieces.map(|piece| reader.read_hiding_usage(piece).len()).sum();
        assert_eq!(relayed, start.len() + 200_000);
        assert!(format!("{reader:?}").len() < 2_000, "{start}");
    }
}

#[test]
fn counts_without_output_are_no_total_of_an_answer_with_text() {
    for usage in [json!({"promptTokenCount": 8}), json!({"promptTokenCount": 8, "thoughtsTokenCount": 1})] {
        let answer = json!({"candidates": [{"content": {"parts": [{"text": "a"}]}}], "usageMetadata": usage});
        assert!(!read(Api::Gemini, false, &answer.to_string()).is_up_to_date);
        assert!(read(Api::Gemini, false, &json!({"usageMetadata": usage}).to_string()).is_up_to_date);
    }
    let zero = json!({"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": 0}});
    let report = read(Api::Chat, true, &events(&[chunk("a"), zero], "\n"));
    assert!(!report.is_up_to_date && !report.is_final);
}

#[test]
fn done_makes_counts_final_that_cover_all_output() {
    let mut last = chat_usage();
    last["choices"] = json!([{"delta": {}, "finish_reason": "stop"}]);
    let is_final =
        |documents: &[Value], end| read(Api::Chat, true, &(events(documents, "\n") + end)).is_final;
    assert!(is_final(&[chunk("a"), last.clone()], "data: [DONE]\n\n"));
    assert!(!is_final(&[chunk("a"), last.clone()], ""));
    assert!(!is_final(&[last, chunk("a")], "data: [DONE]\n\n"));
}

#[test]
fn a_usage_chunk_with_an_empty_choice_is_hidden_too() {
    let role = json!({"delta": {"role": "assistant", "content": ""}, "finish_reason": null});
    for (text, choice, is_hidden) in [
        ("a", json!({"index": 0, "delta": {}}), true),
        ("a", role.clone(), true),
        ("", role, false),
        ("a", json!({"delta": {}, "finish_reason": "stop"}), false),
        ("a", json!({"delta": {"tool_calls": [{"id": "c"}]}}), false),
    ] {
        let mut last = chat_usage();
        last["choices"] = json!([choice]);
        let mut reader = AnswerReader::new(Api::Chat, Service::default(), true);
        reader.read_hiding_usage(events(&[chunk(text)], "\n").into());
        assert_eq!(reader.read_hiding_usage(events(&[last], "\n").into()).is_empty(), is_hidden, "{choice}");
    }
}

#[test]
fn the_input_of_a_custom_tool_is_generated_text() {
    let call = json!({"choices": [{"delta": {"tool_calls": [{"custom": {"input": "abc"}}]}}]});
    assert_eq!(read(Api::Chat, true, &events(&[call], "\n")).text_bytes, 3);
}
