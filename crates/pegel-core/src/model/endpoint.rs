//! Which model API a request is for.

use crate::{Reason, Refusal, Target};

/// What providers put before their versioned paths, longest first.
const BASES: [&str; 8] =
    ["/v1beta/openai/", "/anthropic/v1/", "/openai/v1/", "/v1alpha/", "/v1beta/", "/api/v1/", "/v1/", "/"];

/// The model APIs that Pegel meters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// OpenAI's Embeddings.
    Embeddings,
    /// Anthropic's Messages.
    Messages,
    /// Google's `generateContent` and `streamGenerateContent`.
    Gemini,
}

/// A metered endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint<'a> {
    /// The API that it belongs to.
    pub api: Api,
    /// The model, where the path names it and the body does not.
    pub model: Option<&'a str>,
}

impl<'a> Endpoint<'a> {
    /// The endpoint that a request names in its exact spelling. For guards that let requests through.
    pub fn plainly(target: &Target<'a>) -> Option<Self> {
        Self::at(target.plain_path().filter(|_| target.method() == "POST")?, str::eq)
    }

    /// The endpoint that a backend may take the request for. For metering.
    ///
    /// # Errors
    /// One backend may read the path as an endpoint, and another as something else.
    pub fn of(target: &Target<'a>) -> Result<Option<Self>, Refusal> {
        if !target.method().eq_ignore_ascii_case("POST") {
            return Ok(None);
        }
        if !target.may_be(|reading| Endpoint::at(reading, str::eq_ignore_ascii_case).is_some()) {
            return Ok(None);
        }
        let path = target.plain_path().map(|path| path.trim_end_matches('/'));
        path.and_then(|path| Self::at(path, str::eq_ignore_ascii_case)).map(Some).ok_or_else(|| {
            let message = "The path of a model endpoint must be written without escapes or dot segments.";
            Refusal::new(Reason::BadRequest, message).with_code("ambiguous_request")
        })
    }

    fn at(path: &'a str, is_same: fn(&str, &str) -> bool) -> Option<Self> {
        let names = [
            ("chat/completions", Api::Chat),
            ("responses", Api::Responses),
            ("embeddings", Api::Embeddings),
            ("messages", Api::Messages),
        ];
        let named = |rest| names.iter().find(|(name, _)| is_same(rest, name)).map(|&(_, api)| api);
        if let Some(rest) = strip_start(path, "/openai/deployments/", is_same) {
            // Azure runs the deployment, whatever model the body names.
            let (deployment, rest) = rest.split_once('/')?;
            let api = named(rest).filter(|api| matches!(api, Api::Chat | Api::Embeddings))?;
            return Some(Self { api, model: Some(deployment) });
        }
        let (base, rest) = split_base(path, is_same)?;
        if let Some(api) = named(rest) {
            // A bare `/messages` is more often an ordinary API's.
            return (base != "/" || api == Api::Chat).then_some(Self { api, model: None });
        }
        let (folder, call) = rest.split_once('/')?;
        let (model, method) = call.split_once(':')?;
        let generates = is_same(method, "generateContent") || is_same(method, "streamGenerateContent");
        (generates && is_same(folder, "models") && !model.contains('/'))
            .then_some(Self { api: Api::Gemini, model: Some(model) })
    }
}

/// Whether a request plainly asks for the list of models, or for one entry of it.
pub fn is_model_list(target: &Target<'_>) -> bool {
    let path = target.plain_path().filter(|_| matches!(target.method(), "GET" | "HEAD"));
    // To Google, a colon starts a method, which a GET can call. OpenAI's fine-tuned models have colons too.
    let is_name = |name: &str| !name.contains('/') && (!name.contains(':') || name.starts_with("ft:"));
    path.and_then(|path| split_base(path, str::eq))
        .is_some_and(|(_, rest)| rest == "models" || rest.strip_prefix("models/").is_some_and(is_name))
}

fn split_base(path: &str, is_same: fn(&str, &str) -> bool) -> Option<(&'static str, &str)> {
    BASES.into_iter().find_map(|base| Some((base, strip_start(path, base, is_same)?)))
}

fn strip_start<'p>(path: &'p str, wanted: &str, is_same: fn(&str, &str) -> bool) -> Option<&'p str> {
    let (start, rest) = path.split_at_checked(wanted.len())?;
    is_same(start, wanted).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> Target<'_> {
        Target::new("POST", path)
    }

    #[test]
    fn endpoints_are_known_by_their_paths() {
        for (path, api, model) in [
            ("/v1/chat/completions", Api::Chat, None),
            ("/chat/completions", Api::Chat, None),
            ("/v1beta/openai/chat/completions", Api::Chat, None),
            ("/openai/v1/responses", Api::Responses, None),
            ("/v1/embeddings", Api::Embeddings, None),
            ("/openai/deployments/eu/chat/completions?api-version=1", Api::Chat, Some("eu")),
            ("/openai/deployments/eu/embeddings", Api::Embeddings, Some("eu")),
            ("/v1/messages?beta=true", Api::Messages, None),
            ("/v1beta/models/flash-2.5:streamGenerateContent?alt=sse", Api::Gemini, Some("flash-2.5")),
        ] {
            assert_eq!(Endpoint::plainly(&post(path)), Some(Endpoint { api, model }), "{path}");
            assert_eq!(Endpoint::of(&post(path)), Ok(Some(Endpoint { api, model })), "{path}");
        }
        for path in ["/messages", "/v1/threads/1/messages", "/v1/messages/batches", "/v1/responses/1", "/ä"]
        {
            assert_eq!(Endpoint::of(&post(path)), Ok(None), "{path}");
        }
        assert_eq!(Endpoint::of(&Target::new("GET", "/v1/chat/completions")), Ok(None));
    }

    #[test]
    fn other_spellings_are_metered_or_refused_and_pass_no_guard() {
        for path in ["/V1/Chat/Completions", "/v1/chat/completions/"] {
            assert_eq!(Endpoint::of(&post(path)).unwrap().unwrap().api, Api::Chat);
            assert_eq!(Endpoint::plainly(&post(path)), None);
        }
        for path in ["/v1/agents/../messages", "/v1//messages", "/v1/%6dessages", "/v1/messages;x"] {
            assert!(Endpoint::of(&post(path)).is_err(), "{path}");
            assert_eq!(Endpoint::plainly(&post(path)), None);
        }
    }

    #[test]
    fn the_model_list_is_read_only() {
        let is_list = |method, path| is_model_list(&Target::new(method, path));
        assert!(is_list("GET", "/v1/models") && is_list("GET", "/v1beta/models/flash"));
        assert!(!is_list("DELETE", "/v1/models/tuned") && !is_list("GET", "/v1/models/../files"));
        assert!(!is_list("GET", "/v1/models/veo/operations/1"));
        assert!(!is_list("GET", "/v1beta/models/flash:generateContent?$httpMethod=POST"));
        assert!(!is_list("GET", "/v1/models/flash:generateContent"));
        assert!(is_list("GET", "/v1/models/ft:small:acme::7"));
    }
}
