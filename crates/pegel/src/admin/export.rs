//! The ledger summed by day, caller and model. It is streamed, with one day's sums in memory at a time.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use jiff::civil::Date;
use pegel_core::{Money, Timestamp};
use pegel_limiter::{Error, LedgerEntry, LedgerQuery, Limiter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::expiry::{day_of, start_of};
use super::{Call, Problem, Response, with_body};

/// Writes to the store wait while a page is read.
const PAGE: usize = 500;
const CHUNK_BYTES: usize = 32 << 10;
const COLUMNS: &str = "day,caller,user,model,currency,amount,requests,unmeasured_requests,input_tokens,cached_input_tokens,output_tokens\r\n";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    /// The first day, such as "2027-03-01", in the policy's time zone. Default: the first of this month.
    from: Option<String>,
    /// The last day. Default: today.
    to: Option<String>,
    /// Only this caller, such as `key:k1`.
    caller: Option<String>,
    #[serde(default)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Csv,
}

/// The ledger's sums.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes what is streamed")]
pub(super) struct Export {
    rows: Vec<Row>,
    /// By currency.
    totals: BTreeMap<String, Sums>,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    day: String,
    caller: String,
    user: String,
    model: String,
    currency: String,
    #[serde(flatten)]
    sums: Sums,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
struct Sums {
    amount: Money,
    requests: u64,
    /// Those that are charged by their hold, as they still run or their usage was never reported.
    unmeasured_requests: u64,
    /// All input, cached or not.
    input_tokens: u64,
    cached_input_tokens: u64,
    /// All output, reasoning included.
    output_tokens: u64,
}

impl Sums {
    fn of(entry: &LedgerEntry) -> Self {
        Self {
            amount: entry.amount,
            requests: 1,
            unmeasured_requests: u64::from(!entry.is_measured),
            input_tokens: entry.usage.input_tokens(),
            cached_input_tokens: entry.usage.cached_input,
            output_tokens: entry.usage.output_tokens(),
        }
    }

    fn add(&mut self, more: Self) {
        self.amount.0 = self.amount.0.saturating_add(more.amount.0);
        self.requests += more.requests;
        self.unmeasured_requests += more.unmeasured_requests;
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(more.cached_input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}

/// The ledger's entries in a span of time, read a page at a time.
struct Entries {
    limiter: Limiter,
    /// `None` after the last page.
    query: Option<LedgerQuery>,
    page: VecDeque<LedgerEntry>,
}

/// Sums by caller, user, model and currency.
type Day = BTreeMap<[compact_str::CompactString; 4], Sums>;

impl Entries {
    async fn peek(&mut self) -> Result<Option<Timestamp>, Error> {
        if let Some(query) = self.query.take_if(|_| self.page.is_empty()) {
            self.page = self.limiter.ledger(query.clone()).await?.into();
            self.query =
                self.page.get(PAGE - 1).map(|last| LedgerQuery { from: (last.time, last.id + 1), ..query });
        }
        Ok(self.page.front().map(|entry| entry.time))
    }

    async fn next_day(&mut self) -> Result<Option<(Date, Day)>, Error> {
        let Some(first) = self.peek().await? else { return Ok(None) };
        let zone = &self.limiter.policy().time_zone;
        let (date, mut sums) = (day_of(first, zone), Day::new());
        let end = date.tomorrow().ok().and_then(|next| start_of(next, zone)).filter(|end| *end > first);
        while self.peek().await?.is_some_and(|time| end.is_none_or(|end| time < end))
            && let Some(entry) = self.page.pop_front()
        {
            let own = Sums::of(&entry);
            sums.entry([entry.caller, entry.user, entry.model, entry.currency]).or_default().add(own);
        }
        Ok(Some((date, sums)))
    }
}

pub(super) fn run(
    call: Call,
    Selection { from, to, caller, format }: Selection,
) -> Result<Response, Problem> {
    let zone = &call.policy().time_zone;
    let today = day_of(call.limiter.now(), zone);
    let read = |text: Option<String>| {
        let day = |text: String| {
            text.trim()
                .parse()
                .map_err(|_| Problem::invalid(format!("{text:?} is not a day such as \"2027-03-01\"")))
        };
        text.map(day).transpose()
    };
    let last: Date = read(to)?.unwrap_or(today);
    let first = read(from)?.unwrap_or(last.min(today).first_of_month());
    if first > last {
        return Err(Problem::invalid(format!("the first day, {first}, is after the last, {last}")));
    }
    let from =
        (start_of(first, zone).unwrap_or(if first > today { Timestamp::NEVER } else { Timestamp::EPOCH }), 0);
    let until = last.tomorrow().ok().and_then(|next| start_of(next, zone));
    let until = until.unwrap_or(if last > today { Timestamp::NEVER } else { Timestamp::EPOCH });
    if let Some(fault) = call.limiter.fault() {
        return Err(fault.into());
    }
    let query = Some(LedgerQuery { from, until, caller, limit: PAGE });
    let entries = Entries { limiter: call.limiter, query, page: VecDeque::new() };

    let (sender, mut receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        // An error breaks the response off, so that nobody takes a part for the whole.
        if let Err(error) = write(entries, format, &sender).await {
            _ = sender.send(Err(error)).await;
        }
    });
    let body = StreamBody::new(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)));
    let media_type = if format == Format::Csv { "text/csv; charset=utf-8" } else { "application/json" };
    Ok(with_body(StatusCode::OK, media_type, body.boxed_unsync()))
}

async fn write(
    mut entries: Entries,
    format: Format,
    client: &mpsc::Sender<Result<Frame<Bytes>, Error>>,
) -> Result<(), Error> {
    let mut text = Vec::from(if format == Format::Csv { COLUMNS } else { "{\"rows\":[" });
    let mut totals = BTreeMap::<String, Sums>::new();
    while !client.is_closed()
        && let Some((date, day)) = entries.next_day().await?
    {
        for (names, sums) in day {
            let [caller, user, model, currency] = names.map(String::from);
            let row = Row { day: date.to_string(), caller, user, model, currency, sums };
            match format {
                Format::Csv => write_csv(&row, &mut text),
                Format::Json => {
                    text.extend(if totals.is_empty() { &b"\n"[..] } else { b",\n" });
                    _ = serde_json::to_writer(&mut text, &row);
                }
            }
            totals.entry(row.currency).or_default().add(sums);
            if text.len() >= CHUNK_BYTES
                && client.send(Ok(Frame::data(std::mem::take(&mut text).into()))).await.is_err()
            {
                return Ok(());
            }
        }
    }
    if format == Format::Json {
        text.extend(format!("\n],\"totals\":{}}}\n", serde_json::json!(totals)).bytes());
    }
    _ = client.send(Ok(Frame::data(text.into()))).await;
    Ok(())
}

fn write_csv(Row { day, caller, user, model, currency, sums }: &Row, text: &mut Vec<u8>) {
    let Sums { amount, requests, unmeasured_requests, input_tokens, cached_input_tokens, output_tokens } =
        sums;
    let names = [caller, user, model, currency].map(|name| as_text(name));
    // With names always in quotes, a spreadsheet that splits at semicolons cannot start a new cell inside one.
    let mut builder = csv::WriterBuilder::new();
    builder.quote_style(csv::QuoteStyle::NonNumeric).terminator(csv::Terminator::CRLF).buffer_capacity(256);
    // A vector cannot fail, and the writer flushes when it is dropped.
    _ = builder.from_writer(text).serialize((
        day,
        names,
        amount,
        requests,
        unmeasured_requests,
        input_tokens,
        cached_input_tokens,
        output_tokens,
    ));
}

/// A spreadsheet would run a cell that starts like a formula, and round a long number or drop its leading zeros.
fn as_text(name: &str) -> Cow<'_, str> {
    let is_formula =
        name.trim_start().starts_with(['=', '+', '-', '@']) || name.starts_with(char::is_control);
    let is_lossy_number =
        name.parse::<f64>().is_ok_and(|number| name.len() > 15 || number.to_string() != name);
    if is_formula || is_lossy_number { format!("'{name}").into() } else { name.into() }
}
