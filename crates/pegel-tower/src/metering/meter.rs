//! Watches an answer, and says what it costs however it ends.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, response};
use pegel_core::model::{AnswerReader, Api, Report};
use pegel_core::pricing::RoutePrice;
use pegel_core::{Money, Usage};
use pegel_limiter::Settlement;
use tokio::time::Instant;

use super::quote::{ModelCall, Quote};
use crate::bodies::PEGEL_COST;
use crate::body::Encoding;

/// What a model may have generated that has not arrived.
const TOKENS_UNDER_WAY: u64 = 32;
/// A model that was silent for this long before its first output has probably reasoned.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// An input bound above this overcharges by too much to be worth stopping the upstream.
const LARGEST_GUESSED_INPUT: u64 = 16_000;

/// How an answer came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    NeverSent,
    Complete,
    /// Its client left, and Pegel stopped the upstream.
    Stopped,
    Unknown,
}

pub(super) struct Meter {
    quote: Quote,
    sent_at: Instant,
    /// The time until the first output.
    silence: Option<Duration>,
    has_failed: bool,
    is_event_stream: bool,
    hides_usage_chunk: bool,
    reported_cost: Option<Money>,
    reader: Option<Reader>,
}

/// An upstream may compress although it was asked not to.
enum Reader {
    Plain(Sink),
    Gzip(MultiGzDecoder<Sink>),
    Deflate(ZlibDecoder<Sink>),
}

struct Sink(AnswerReader);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.read(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Meter {
    pub(super) fn new(quote: Quote) -> Self {
        Self {
            quote,
            sent_at: Instant::now(),
            silence: None,
            has_failed: false,
            is_event_stream: false,
            hides_usage_chunk: false,
            reported_cost: None,
            reader: None,
        }
    }

    pub(super) fn read_head(&mut self, head: &mut response::Parts) {
        // A route may redirect to its result. A model that redirects has not run.
        self.has_failed = head.status.as_u16() >= if self.quote.route.is_some() { 400 } else { 300 };
        self.read_cost(&mut head.headers);
        let Some(ModelCall { request, .. }) = self.quote.call.as_ref().filter(|_| !self.has_failed) else {
            return;
        };
        let media_type =
            head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        self.is_event_stream =
            media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("text/event-stream"));
        let sink = Sink(AnswerReader::new(request.api, request.bounds.service, self.is_event_stream));
        self.reader = Encoding::of(&head.headers).ok().map(|encoding| match encoding {
            Encoding::Identity => Reader::Plain(sink),
            Encoding::Gzip => Reader::Gzip(MultiGzDecoder::new(sink)),
            Encoding::Deflate => Reader::Deflate(ZlibDecoder::new(sink)),
        });
        self.hides_usage_chunk = self.is_event_stream
            && request.must_ask_for_usage()
            && matches!(self.reader, Some(Reader::Plain(_)));
        if self.hides_usage_chunk {
            head.headers.remove(CONTENT_LENGTH);
        }
    }

    /// Takes the upstream's own report out of headers or trailers.
    pub(super) fn read_cost(&mut self, fields: &mut HeaderMap) {
        if let http::header::Entry::Occupied(lines) = fields.entry(PEGEL_COST) {
            let costs = lines.remove_entry_mult().1.map(|line| line.to_str().ok()?.parse().ok());
            let cost = costs.collect::<Option<Vec<Money>>>().and_then(|costs| costs.into_iter().max());
            if cost.is_none() {
                tracing::warn!("an upstream's Pegel-Cost is no plain decimal such as 0.25");
            }
            self.reported_cost = self.reported_cost.max(cost);
        }
    }

    /// Whether the client gets fewer bytes than the upstream sends.
    pub(super) fn hides_usage_chunk(&self) -> bool {
        self.hides_usage_chunk
    }

    /// Returns what goes on to the client.
    pub(super) fn read_data(&mut self, mut data: Bytes) -> Bytes {
        let decode = |decoder: &mut dyn Write| decoder.write_all(&data).and_then(|()| decoder.flush());
        let decoded = match &mut self.reader {
            None => return data,
            Some(Reader::Gzip(decoder)) => decode(decoder),
            Some(Reader::Deflate(decoder)) => decode(decoder),
            Some(Reader::Plain(Sink(reader))) if self.hides_usage_chunk => {
                data = reader.read_hiding_usage(data);
                Ok(())
            }
            Some(Reader::Plain(sink)) => decode(sink),
        };
        self.reader.take_if(|_| decoded.is_err());
        if self.is_event_stream
            && self.silence.is_none()
            && self.report().is_some_and(|report| report.text_bytes > 0)
        {
            self.silence = Some(self.sent_at.elapsed());
        }
        data
    }

    /// What was held back when the answer ended.
    pub(super) fn take_held(&mut self) -> Bytes {
        match &mut self.reader {
            Some(Reader::Plain(Sink(reader))) => reader.take_held(),
            _ => Bytes::new(),
        }
    }

    fn report(&self) -> Option<&Report> {
        let Sink(reader) = match self.reader.as_ref()? {
            Reader::Plain(sink) => sink,
            Reader::Gzip(decoder) => decoder.get_ref(),
            Reader::Deflate(decoder) => decoder.get_ref(),
        };
        Some(reader.report())
    }

    /// Whether the rest of the answer cannot change the charge.
    pub(super) fn knows_charge(&self) -> bool {
        let knows_usage = self.quote.call.is_none()
            || self.has_failed
            || self.report().is_some_and(|report| report.is_final);
        knows_usage
            && (self.reported_cost.is_some() || !matches!(self.quote.route, Some(RoutePrice::Reported(_))))
    }

    /// The most that the call has consumed so far, where its stream shows that.
    pub(super) fn visible_bound(&self) -> Option<Usage> {
        let (ModelCall { request, price, worst, .. }, report) = (self.quote.call.as_ref()?, self.report()?);
        if !self.is_event_stream || request.asks_for_unseen_work || report.has_unseen_work {
            return None;
        }
        let silence = self.silence?;
        let unseen = match price.as_ref().and_then(|price| price.hides_reasoning) {
            // Anthropic announces thinking with a block of its own.
            _ if request.api == Api::Messages => 0,
            Some(false) => 0,
            None if silence < LONGEST_SILENCE => silence.as_millis() as u64,
            _ => return None,
        };
        let most_output = worst.map_or(u64::MAX, |worst| worst.output);
        let choices = request.bounds.choices.max(1);
        let output = (TOKENS_UNDER_WAY + unseen).saturating_mul(choices).saturating_add(report.text_bytes);
        let input = request.bounds.input;
        let is_fair = !request.bounds.hides_input
            && input <= LARGEST_GUESSED_INPUT.max(request.bounds.output.unwrap_or(0));
        let known = report.usage.or(is_fair.then_some(Usage { input, ..Usage::default() }))?;
        Some(Usage { output: output.min(most_output).max(known.output), ..known })
    }

    /// `None` leaves the holds as the charge.
    pub(super) fn settlement(&self, ending: Ending) -> Option<Settlement> {
        let report = self.report().copied().unwrap_or_default();
        let is_total = report.is_final || (report.is_up_to_date && ending == Ending::Complete);
        let failed_at_once =
            report.has_failed && report.text_bytes == 0 && !report.has_unseen_work && !is_total;
        let is_free = ending == Ending::NeverSent || self.has_failed || failed_at_once;
        let least_searches = self.quote.call.as_ref().is_some_and(|call| call.request.always_searches).into();
        let usage = match report.usage {
            _ if is_free || self.quote.call.is_none() => Some(Usage::default()),
            Some(usage) if is_total => Some(Usage { searches: usage.searches.max(least_searches), ..usage }),
            _ if ending == Ending::Stopped || report.has_failed => self.visible_bound(),
            _ => None,
        };
        let (spend, is_measured) = match (self.quote.route, self.reported_cost) {
            (Some(RoutePrice::Reported(_)), Some(cost)) => (cost, true),
            _ if is_free => (Money(0), true),
            (Some(RoutePrice::Flat(price)), _) => (price, ending != Ending::Unknown),
            (Some(RoutePrice::Reported(hold)), None) => (hold, false),
            (None, _) => (self.by_model(&usage?, &report), is_total),
        };
        let estimate = || {
            Some(Usage { input: self.quote.call.as_ref()?.request.estimated_tokens(), ..Usage::default() })
        };
        Some(Settlement { usage: usage.or_else(estimate)?, spend, is_measured })
    }

    fn by_model(&self, usage: &Usage, report: &Report) -> Money {
        match self.quote.call.as_ref().and_then(|call| call.price.as_ref()) {
            None => Money(0),
            Some(price) if report.usage.is_some() => price.cost(usage, report.service),
            // Tokens that were only bounded may have been of any class.
            Some(price) => price.hold(usage, report.service),
        }
    }
}
