//! Reading what the limits need out of a buffered body.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread::available_parallelism;

use http::request::Parts;
use pegel_core::model::{Endpoint, ModelRequest, count_characters, count_items};
use pegel_core::{Attribute, Needs, Policy, Reason, Refusal, Request};
use pegel_limiter::Limiter;
use tokio::sync::Semaphore;

use crate::body::BufferedBody;

/// Dense JSON of this size takes milliseconds, for which a worker would serve nobody else.
const LARGE_BODY: usize = 256 << 10;

/// The threads that read large bodies.
static READERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, NonZero::get)));

/// The model endpoint that the request calls, if a limit cares.
pub(super) fn endpoint<'r>(
    request: &Request<'r>,
    needs: &Needs<'_>,
) -> Result<Option<Endpoint<'r>>, Refusal> {
    let needs_model = needs.tokens || needs.spend || needs.attributes.contains(&&Attribute::Model);
    if needs_model { Endpoint::of(&request.target) } else { Ok(None) }
}

/// Tells `request` what the limits need of its body.
pub(super) async fn measure(
    limiter: &Limiter,
    head: &Parts,
    body: Option<&BufferedBody>,
    request: &mut Request<'_>,
    needs: &Needs<'_>,
) -> Result<Option<ModelRequest>, Refusal> {
    let Some(body) = body else { return endpoint(request, needs).map(|_| None) };
    request.bytes = body.raw.len().max(body.decoded.len()) as u64;
    if body.decoded.len() < LARGE_BODY {
        return read(limiter.policy(), head, &body.decoded, request, needs);
    }
    let (limiter, head, decoded) = (limiter.clone(), head.clone(), body.decoded.clone());
    let (method, path) = (request.target.method().to_owned(), request.target.path().to_owned());
    let attributes: Vec<Attribute> = needs.attributes.iter().copied().cloned().collect();
    let items: Vec<String> = needs.items.iter().copied().map(Into::into).collect();
    let sizes = Needs { attributes: Vec::new(), items: Vec::new(), ..*needs };
    let permit = READERS.acquire().await;
    let reading = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let needs = Needs {
            attributes: attributes.iter().collect(),
            items: items.iter().map(String::as_str).collect(),
            ..sizes
        };
        let mut found = Request::new(&method, &path);
        let model = read(limiter.policy(), &head, &decoded, &mut found, &needs)?;
        Ok::<_, Refusal>((model, found.attributes, found.items, found.characters))
    });
    let (model, attributes, items, characters) =
        reading.await.map_err(|_| Refusal::from(Reason::Unavailable))??;
    request.attributes.extend(attributes);
    request.items.extend(items);
    request.characters = characters;
    Ok(model)
}

fn read(
    policy: &Policy,
    head: &Parts,
    decoded: &[u8],
    request: &mut Request<'_>,
    needs: &Needs<'_>,
) -> Result<Option<ModelRequest>, Refusal> {
    let endpoint = endpoint(request, needs)?;
    let attributes = &policy.attributes;
    attributes.from_body(
        &needs.attributes,
        &head.headers,
        head.uri.query(),
        decoded,
        &mut request.attributes,
    )?;
    for field in &needs.items {
        request.items.push(((*field).into(), count_items(decoded, field)?));
    }
    let model = endpoint.map(|endpoint| ModelRequest::inspect(endpoint, decoded)).transpose()?;
    request
        .attributes
        .extend(model.as_ref().and_then(|model| Some((Attribute::Model, model.model.clone()?))));
    if needs.characters {
        // Where only the length matters, what is not plainly a call to a model counts with all its text.
        let in_prompt = |model: &ModelRequest| model.model.is_some().then_some(model.characters);
        let characters = match &model {
            Some(model) => in_prompt(model),
            None => Endpoint::plainly(&request.target)
                .and_then(|endpoint| in_prompt(&ModelRequest::inspect(endpoint, decoded).ok()?)),
        };
        request.characters = characters.unwrap_or_else(|| count_characters(decoded));
    }
    Ok(model)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use bytes::Bytes;
    use futures_util::FutureExt;
    use pegel_limiter::Clock;

    use super::*;

    #[tokio::test]
    async fn a_large_body_is_read_off_the_worker_to_the_same_result() {
        let policy = "store.url = 'memory'\nattributes.account.body = 'user'".parse().unwrap();
        let limiter = Limiter::open(policy, Clock::system()).await.unwrap();
        let (head, account) = (http::Request::new(()).into_parts().0, Attribute::named("account"));
        let needs = Needs {
            characters: true,
            items: vec!["ids"],
            attributes: vec![&account, &Attribute::Model],
            ..Needs::default()
        };
        for padding in [0, LARGE_BODY] {
            let json = r#"{"model":"small","user":"ann","ids":[1,2],"messages":[{"content":"Hi"}]}"#;
            let decoded = Bytes::from(json.to_owned() + &" ".repeat(padding));
            let body = BufferedBody { raw: decoded.clone(), decoded };
            let mut request = Request::new("POST", "/v1/chat/completions");
            {
                let all_readers = READERS.acquire_many(READERS.available_permits() as u32).await;
                let mut reading = pin!(measure(&limiter, &head, Some(&body), &mut request, &needs));
                let at_once = reading.as_mut().now_or_never();
                assert_eq!(at_once.is_some(), padding == 0);
                drop(all_readers);
                let model = if let Some(model) = at_once { model } else { reading.await };
                assert_eq!(model.unwrap().unwrap().model.unwrap(), "small");
            }
            assert_eq!(
                request.attributes,
                [(account.clone(), "ann".into()), (Attribute::Model, "small".into())]
            );
            assert_eq!((request.items[0].1, request.characters), (2, 2));
        }
    }
}
