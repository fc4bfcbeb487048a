//! One line's values, and the call that they describe.

use std::net::{IpAddr, SocketAddr};

use compact_str::{CompactString, format_compact};
use hashbrown::HashSet;
use http::{HeaderMap, HeaderValue};
use pegel_core::policy::{key_digest, plan_named};
use pegel_core::{Money, Policy, Span};
use smallvec::SmallVec;

use super::field::{FIELDS, Field, Slot};
use super::{Fault, Naming, Times, excerpt, number};
use crate::rehearsal::{Call, Size, Text, Work};

/// The fields that give a duration as a plain number, each with the nanoseconds of its unit.
const DURATIONS: [(Field, u64); 4] = [
    (Field::DurationS, 1_000_000_000),
    (Field::DurationMs, 1_000_000),
    (Field::DurationUs, 1_000),
    (Field::DurationNs, 1),
];

const MODEL_ROUTE: &str = "/v1/chat/completions";

#[derive(Default)]
pub(super) struct Row<'l> {
    values: SmallVec<(Slot, Text<'l>), 8>,
    /// The field that a `duration` without a unit stands for, where the log's writer is known.
    pub(super) plain_duration: Option<Field>,
    /// The time is that of the request's end.
    pub(super) is_timed_at_end: bool,
}

impl<'l> Row<'l> {
    #[inline]
    pub(super) fn put(&mut self, slots: &[Slot], value: Text<'l>) {
        if !matches!(&*value, "" | "-" | "null" | "NULL" | "N/A" | "n/a" | "NaN" | "#N/A") {
            slots.iter().for_each(|slot| self.values.push((*slot, value.clone())));
        }
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }
}

pub(super) struct RowReader<'p> {
    policy: &'p Policy,
    naming: &'p Naming,
    pub(super) times: Times,
    /// By the value's number.
    pub(super) has_met: Vec<bool>,
    /// Those of the keys file.
    key_ids: HashSet<&'p str>,
}

/// The best value of each field.
struct Values<'r>([Option<&'r str>; FIELDS]);

impl<'r> Values<'r> {
    #[inline]
    fn get(&self, field: Field) -> Option<&'r str> {
        self.0[field as usize]
    }

    #[inline]
    fn count(&self, field: Field) -> Result<Option<u64>, Fault> {
        self.get(field).map(number::count).transpose().map_err(|why| format!("`{}`: {why}", field.name()))
    }
}

impl<'p> RowReader<'p> {
    pub(super) fn new(policy: &'p Policy, naming: &'p Naming, times: Times) -> Self {
        let key_ids = policy.identity.keys.identities().filter_map(|holder| holder.get("key")).collect();
        Self { policy, naming, times, has_met: vec![false; FIELDS + naming.attributes.len()], key_ids }
    }

    #[inline]
    pub(super) fn call<'r>(&mut self, row: &'r Row<'_>) -> Result<Call<'r>, Fault>
    where
        'p: 'r,
    {
        let mut call = Call::default();
        let values = self.gather(row, &mut call);
        let time = values.get(Field::Time).ok_or("it has no time")?;
        call.time = self.times.read(values.get(Field::Date), time)?;
        call.duration_us = duration_us(&values, row.plain_duration)?;
        if row.is_timed_at_end {
            call.time = call.time - Span::from_micros(call.duration_us.unwrap_or(0));
        }
        (call.method, call.path) = target(&values).map(|(method, path)| (method.into(), path.into()))?;
        call.ip = values.get(Field::Ip).map(address).transpose()?;
        if let (Some(peer), Some(chain)) = (call.ip, values.get(Field::ForwardedFor)) {
            call.ip = Some(self.client(peer, chain));
        }
        if let Some(id) = self.key_id(&values).filter(|_| call.attribute("key").is_none()) {
            call.attributes.push(("key".into(), id));
        }
        call.status = values.count(Field::Status)?.and_then(|status| status.try_into().ok());
        // The upstream never saw it, so nobody knows what it would have answered.
        if values.get(Field::RefusedBy).is_some() {
            (call.status, call.duration_us) = (None, None);
        }
        call.is_preflight =
            values.get(Field::Preflight).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        if values.0[Field::InputTokens as usize..].iter().any(Option::is_some) {
            call.work = Some(Box::new(work(&values, self.policy)?));
        }
        Ok(call)
    }

    /// Adds the attributes to `call`, and gives the other values. `--set` fills the gaps.
    #[inline]
    fn gather<'r>(&mut self, row: &'r Row<'_>, call: &mut Call<'_>) -> Values<'r>
    where
        'p: 'r,
    {
        let (mut values, mut ranks) = (Values([None; FIELDS]), [u8::MAX; FIELDS]);
        let mut attributes = SmallVec::<(usize, u8, &str), 8>::new();
        let mut offer = |number: usize, rank: u8, value: &'r str| match ranks.get_mut(number) {
            Some(best) if rank < *best => (*best, values.0[number]) = (rank, Some(value)),
            Some(_) => {}
            None => attributes.push((number - FIELDS, rank, value)),
        };
        for (slot, value) in &row.values {
            self.has_met[slot.number] = true;
            offer(slot.number, slot.rank, value);
        }
        self.naming.constants.iter().for_each(|(number, value)| offer(*number, u8::MAX - 1, value));
        attributes.sort_unstable();
        attributes.dedup_by_key(|(index, ..)| *index);
        for (index, _, value) in attributes {
            let name = self.naming.attributes[index].as_str();
            let plan =
                (name == "plan").then(|| plan_named(value, self.policy.plans.iter().map(String::as_str)));
            call.attributes.push((name.into(), plan.flatten().unwrap_or(value).into()));
        }
        values
    }

    /// An `api_key` that the keys file does not know may be a secret, so it goes by a part of its hash.
    #[inline]
    fn key_id(&self, values: &Values<'_>) -> Option<CompactString> {
        let key = values.get(Field::Credential).or(values.get(Field::ApiKey))?;
        let digest = key_digest(key.as_bytes());
        match self.policy.identity.keys.get(&digest) {
            Some(holder) => holder.identity().get("key").map(Into::into),
            None if values.get(Field::Credential).is_some() => None,
            None if self.key_ids.contains(key) => Some(key.into()),
            None => Some(format_compact!("sha256-{}", hex::encode(&digest[..6]))),
        }
    }

    fn client(&self, peer: IpAddr, chain: &str) -> IpAddr {
        let address = &self.policy.address;
        let value = address.trusts(peer).then(|| HeaderValue::from_str(chain).ok()).flatten();
        value.map_or(peer, |value| {
            address.client(peer, &HeaderMap::from_iter([(address.header().clone(), value)]))
        })
    }
}

#[inline]
fn address(text: &str) -> Result<IpAddr, Fault> {
    text.parse()
        .or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()))
        .map_err(|_| format!("{} is not an IP address", excerpt(text)))
}

/// The method, and the path without its query, which may hold secrets.
#[inline]
fn target<'r>(values: &Values<'r>) -> Result<(&'r str, &'r str), Fault> {
    let mut words = values.get(Field::Request).unwrap_or("").split_ascii_whitespace();
    let (method, target) = (words.next(), words.next());
    let (method, target) = match (values.get(Field::Method).or(method), values.get(Field::Path).or(target)) {
        (Some(junk), None) if values.get(Field::Request).is_some() => {
            return Err(format!("{} is not a request line", excerpt(junk)));
        }
        // A trace of model calls seldom names their route.
        (method, None) if values.get(Field::Spend).is_some() => (method.unwrap_or("POST"), MODEL_ROUTE),
        (method, target) if values.get(Field::InputTokens).or(values.get(Field::OutputTokens)).is_some() => {
            (method.unwrap_or("POST"), target.unwrap_or(MODEL_ROUTE))
        }
        (method, target) => (method.unwrap_or("GET"), target.unwrap_or("/")),
    };
    if !method.bytes().all(|letter| letter.is_ascii_alphabetic() || letter == b'-') {
        return Err(format!("{} is not an HTTP method", excerpt(method)));
    }
    let target = &target[..memchr::memchr(b'?', target.as_bytes()).unwrap_or(target.len())];
    if target.starts_with('/') || target == "*" {
        return Ok((method, target));
    }
    let (_, rest) = target.split_once("://").ok_or_else(|| format!("{} is not a path", excerpt(target)))?;
    Ok((method, rest.find('/').map_or("/", |slash| &rest[slash..])))
}

#[inline]
fn duration_us(values: &Values<'_>, plain: Option<Field>) -> Result<Option<u64>, Fault> {
    let unitless = values.get(Field::Duration);
    let mut texts = unitless.into_iter().chain(DURATIONS.iter().filter_map(|&(field, _)| values.get(field)));
    if let Some(span) = texts.find(|text| text.ends_with(char::is_alphabetic)) {
        let span: jiff::SignedDuration =
            span.parse().map_err(|_| format!("{} is not a duration", excerpt(span)))?;
        return Ok(span.as_micros().try_into().ok());
    }
    let mut given = DURATIONS.iter().filter_map(|&(field, nanos)| {
        let text = values.get(field).or(unitless.filter(|_| plain == Some(field)))?;
        Some(number::decimal(text).map(|units| (units * nanos as f64 / 1e3).round() as u64))
    });
    given.next().transpose()
}

fn work(values: &Values<'_>, policy: &Policy) -> Result<Work, Fault> {
    let spend = values.get(Field::Spend).map(|text| {
        let amount = text.trim_suffix(policy.pricing.currency().unwrap_or(""));
        number::decimal(amount.trim_end()).and_then(|amount| format!("{amount:.9}").parse::<Money>())
    });
    Ok(Work {
        input_tokens: values.count(Field::InputTokens)?,
        output_tokens: values.count(Field::OutputTokens)?,
        max_tokens: values.count(Field::MaxTokens)?,
        spend: spend.transpose()?.map(|Money(nanos)| nanos),
        may_lack_model: true,
        size: Size {
            bytes: values.count(Field::Bytes)?,
            characters: values.count(Field::Characters)?,
            items: values.count(Field::Items)?,
        },
    })
}
