//! The usage that a model's answer reports.

use bytes::Bytes;
use fastrand::Rng;
use pegel_core::model::{AnswerReader, Api};
use pegel_core::pricing::Service;

use crate::mutation::{self, pick};

const CHAT_USAGE: &str = r#"{"choices":[],"service_tier":"flex","usage":{"prompt_tokens":100,"completion_tokens":30,"total_tokens":130,"prompt_tokens_details":{"cached_tokens":60},"completion_tokens_details":{"reasoning_tokens":20}}}"#;
const CHAT: &[&str] =
    &[r#"{"choices":[{"delta":{"content":"a \"usage\" \u00e4ß\\"}}],"usage":null}"#, CHAT_USAGE, "[DONE]"];
const RESPONSES: &[&str] = &[
    r#"{"type":"response.output_text.delta","delta":"Hi"}"#,
    r#"{"type":"response.completed","response":{"output":[{"type":"web_search_call"}],"usage":{"input_tokens":9,"output_tokens":4,"input_tokens_details":{"cached_tokens":2}}}}"#,
];
const MESSAGES: &[&str] = &[
    r#"{"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":7,"cache_creation_input_tokens":3,"cache_creation":{"ephemeral_1h_input_tokens":2},"output_tokens":1}}}"#,
    r#"{"type":"content_block_start","content_block":{"type":"thinking"}}"#,
    r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"Hi"}}"#,
    r#"{"type":"message_delta","usage":{"output_tokens":12,"server_tool_use":{"web_search_requests":1}}}"#,
    r#"{"type":"message_stop"}"#,
];
const GEMINI: &[&str] = &[
    r#"{"candidates":[{"content":{"parts":[{"text":"Hi"}]}}],"usageMetadata":{"promptTokenCount":8,"cachedContentTokenCount":3,"candidatesTokenCount":2,"thoughtsTokenCount":5,"totalTokenCount":15,"promptTokensDetails":[{"modality":"AUDIO","tokenCount":4}]}}"#,
];
const APIS: [(Api, &[&str]); 4] =
    [(Api::Chat, CHAT), (Api::Responses, RESPONSES), (Api::Messages, MESSAGES), (Api::Gemini, GEMINI)];

fn streams(documents: &[&str]) -> [String; 3] {
    ["\n", "\r\n", "\r"].map(|end| {
        documents
            .iter()
            .map(|document| format!(": ping{end}event: e{end}data: {document}{end}{end}"))
            .collect()
    })
}

fn pieces<'a>(mut answer: &'a [u8], random: &mut Rng) -> Vec<&'a [u8]> {
    let longest = pick(&[1, 3, 40, 400], random);
    std::iter::from_fn(|| answer.split_off(..random.usize(1..=longest).min(answer.len().max(1)))).collect()
}

fn report(api: Api, is_event_stream: bool, pieces: &[&[u8]]) -> (String, bool) {
    let mut reader = AnswerReader::new(api, Service::default(), is_event_stream);
    pieces.iter().for_each(|piece| reader.read(piece));
    (format!("{:?}", reader.report()), reader.report().usage.is_some())
}

#[test]
fn the_report_is_the_same_however_the_answer_is_split() {
    for (api, documents) in APIS {
        let plain = documents.iter().map(|&document| document.to_owned()).collect::<Vec<_>>();
        for (is_event_stream, samples) in [(true, &streams(documents)[..]), (false, &plain)] {
            mutation::bytes(samples, |answer, random| {
                let whole = report(api, is_event_stream, &[answer]);
                assert_eq!(report(api, is_event_stream, &pieces(answer, random)), whole);
                whole.1
            });
        }
    }
}

#[test]
fn hiding_the_usage_chunk_changes_nothing_else() {
    let relayed = |pieces: &[&[u8]]| {
        let mut reader = AnswerReader::new(Api::Chat, Service::default(), true);
        let mut passed: Vec<u8> =
            pieces.iter().flat_map(|piece| reader.read_hiding_usage(Bytes::copy_from_slice(piece))).collect();
        passed.extend(reader.take_held());
        (passed.escape_ascii().to_string(), format!("{:?}", reader.report()))
    };
    let mut samples = streams(CHAT).to_vec();
    samples.push(
        [CHAT[0], CHAT[0], CHAT_USAGE, CHAT[0]].map(|document| format!("data: {document}\n\n")).concat(),
    );
    mutation::bytes(&samples, |answer, random| {
        let (passed, reported) = relayed(&[answer]);
        assert_eq!(reported, report(Api::Chat, true, &[answer]).0);
        assert_eq!(relayed(&pieces(answer, random)), (passed.clone(), reported));
        let sent = answer.escape_ascii().to_string();
        let text = CHAT[0].as_bytes().escape_ascii().to_string();
        let with_text = format!("\n\ndata: {text}\n\n");
        assert_eq!(passed.matches(&with_text).count(), sent.matches(&with_text).count());
        passed != sent
    });
}
