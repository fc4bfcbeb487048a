//! `pegel explain`.

mod explanation;

use std::net::IpAddr;

use anyhow::bail;
use clap::Args;
use explanation::Explanation;
use http::{HeaderMap, HeaderName, HeaderValue};
use pegel_core::{Money, Span, Timestamp};
use pegel_limiter::{Clock, load_policy};

use super::output::Format;
use super::{Config, Exit, name_and_value};
use crate::rehearsal::{Call, Outcome, Rehearsal, Size, Stage, Work};

#[derive(Args)]
pub(super) struct Arguments {
    /// The request, as in POST /orders
    #[arg(required = true, num_args = 1..=2, value_name = "[METHOD] PATH")]
    request: Vec<String>,
    /// An attribute of the caller or the request, as in key=alice, plan=pro or ip=192.0.2.1
    #[arg(long = "as", value_name = "NAME=VALUE", value_parser = name_and_value)]
    attributes: Vec<(String, String)>,
    /// A header, as in 'Authorization: Bearer TOKEN'; credentials are verified as the gateway does it
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Explain the last of this many requests, all sent at the same time
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    times: u64,
    /// How long each of them runs, as in 5s [default: it ends before the next]
    #[arg(long, value_name = "DURATION")]
    takes: Option<Span>,
    /// When it is sent, in RFC 3339 [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// The tokens of a model call's prompt
    #[arg(long, value_name = "COUNT")]
    input_tokens: Option<u64>,
    /// The tokens of its answer
    #[arg(long, value_name = "COUNT")]
    output_tokens: Option<u64>,
    /// Its output cap [default: the tokens of its answer]
    #[arg(long, value_name = "COUNT")]
    max_tokens: Option<u64>,
    /// The cost that the upstream reports
    #[arg(long, value_name = "AMOUNT")]
    spend: Option<Money>,
    /// The size of the body
    #[arg(long, value_name = "COUNT")]
    bytes: Option<u64>,
    /// The length of its text
    #[arg(long, value_name = "COUNT")]
    characters: Option<u64>,
    /// The length of the array that a `cost` names
    #[arg(long, value_name = "COUNT")]
    items: Option<u64>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    let mut rehearsal = Rehearsal::new(load_policy(config.path())?)?;
    let Arguments { input_tokens, output_tokens, max_tokens, bytes, characters, items, .. } = *arguments;
    let (spend, size) = (arguments.spend.map(|Money(nanos)| nanos), Size { bytes, characters, items });
    let mut call = Call {
        time: arguments.at.unwrap_or_else(|| Clock::system().now()),
        duration_us: arguments.takes.map(Span::micros),
        work: Some(Box::new(Work {
            input_tokens,
            output_tokens,
            max_tokens,
            spend,
            size,
            may_lack_model: false,
        })),
        ..Call::to(&arguments.request.join(" ")).map_err(Exit::Usage)?
    };
    let stage = rehearsal.stage();
    for (name, value) in &arguments.attributes {
        call.set(name, value, stage.policy()).map_err(Exit::Usage)?;
    }
    if let Some(peer) = call.ip.filter(|_| !arguments.headers.is_empty()) {
        stage.set_time(call.time);
        read_headers(&headers(&arguments.headers)?, peer, stage, &mut call)?;
    }
    let (mut answered, mut last) = (0, None);
    let mut observe = |outcome: Outcome<'_>| {
        answered += 1;
        if answered == arguments.times {
            last = Some(Explanation::of(outcome, !arguments.headers.is_empty()));
        }
    };
    (0..arguments.times).for_each(|_| rehearsal.play(&call, &mut observe));
    rehearsal.drain(&mut observe);
    last.map_or(Ok(()), |explanation| arguments.format.print(&explanation))
}

/// The message leaves the header out, since it may hold a credential.
fn headers(lines: &[String]) -> Result<HeaderMap, Exit> {
    let parse = |line: &String| {
        let (name, value) = line.split_once(':')?;
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
    };
    lines
        .iter()
        .map(parse)
        .collect::<Option<_>>()
        .ok_or_else(|| Exit::Usage("write a header as 'Name: value'".into()))
}

/// Adds what the gate would learn from the headers. `--as` outranks it.
fn read_headers(headers: &HeaderMap, peer: IpAddr, stage: &Stage, call: &mut Call<'_>) -> anyhow::Result<()> {
    let identifier = stage.gate().identifier();
    let ip = identifier.client(peer, headers);
    let mut found = Vec::new();
    let caller = crate::gateway::runtime()?.block_on(identifier.identify(headers, peer, ip));
    let caller = match caller
        .and_then(|caller| stage.policy().attributes.from_headers(headers, &mut found).map(|()| caller))
    {
        Ok(caller) => caller,
        Err(refusal) => {
            bail!("these headers get {}: {}", refusal.reason.status(), refusal.message.unwrap_or_default())
        }
    };
    found.extend(caller.identity().iter().map(|(attribute, value)| (attribute.clone(), value.into())));
    found.retain(|(attribute, _)| call.attribute(attribute.name()).is_none());
    call.attributes.extend(found.into_iter().map(|(attribute, value)| (attribute.name().into(), value)));
    call.ip = Some(ip);
    Ok(())
}
