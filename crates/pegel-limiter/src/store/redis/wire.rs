//! The arguments and the reply of the script. `lua/` is the other side.

use std::sync::LazyLock;

use hashbrown::HashMap;
use pegel_core::counter::{Counter, Ending, LARGEST_EXACT, Lease, Packed, Unpacker, pack_part};
use pegel_core::limit::{Limit, Rule};
use pegel_core::{Secret, Span, Standing, Subject, Terms, Timestamp};
use redis::{Cmd, ErrorKind, RedisResult, Script, ServerErrorKind};
use smallvec::SmallVec;

use super::ledger;
use super::link::Link;
use super::names::{Names, TABLES};
use super::operation::{Charges, Operation, Outcome, Question, Ruling};
use crate::meters::MeterId;
use crate::store::memory::overflow_of;
use crate::store::{Edit, LedgerChange};

const SOURCE: &str = concat!(
    include_str!("lua/start.lua"),
    "local function general()\n",
    include_str!("lua/windows.lua"),
    include_str!("lua/holds.lua"),
    include_str!("lua/subjects.lua"),
    include_str!("lua/tables.lua"),
    include_str!("lua/operations.lua"),
    "end\n",
    include_str!("lua/batch.lua"),
);
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

const DECIDE: u8 = 1;
const FORCE: u8 = 2;
const FINISH: u8 = 3;
pub(super) const WRITE_RECORD: u8 = 4;
pub(super) const TRIM: u8 = 5;
/// The reply to a command that was carried out, or to a trim that left some.
pub(super) const YES: u8 = 4;

/// A batch is full at one of these. A script blocks the server, so they keep it to about a millisecond.
const MOST_STEPS: usize = 256;
const MOST_SUBJECTS: usize = 512;
const MOST_BYTES: usize = 1 << 20;

const LONGEST_MONTH: Span = Span::from_seconds(31 * 86_400);
const FIXED_CELL: usize = 19;

/// What the encoding depends on, beside the operation.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// The time, if the store's own is not to be used.
    pub(super) injected: Option<Timestamp>,
    pub(super) secret: &'a Secret,
    pub(super) partitions: u64,
}

/// The operations of one call.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) operations: Vec<Operation>,
    pub(super) subjects: Vec<Subject>,
    subject_numbers: HashMap<Subject, u16>,
    /// Each distinct body, with its place among the arguments.
    bodies: HashMap<Vec<u8>, u16>,
    steps: Vec<u8>,
    bytes: usize,
    scratch: Vec<u8>,
}

/// The subjects of one step, each with whether it may need its overflow counter.
type Subjects = SmallVec<(Subject, bool), 4>;

/// The parts of a body that come before its checks.
#[derive(Default)]
struct Head<'a> {
    operation: u8,
    time: Option<Timestamp>,
    flags: u8,
    lease: Lease,
    most_subjects: u64,
    at: Timestamp,
    entry: &'a [u8],
}

struct Line<'a> {
    limit: &'a Limit,
    meter: MeterId,
    terms: &'a Terms,
    mark: u64,
    /// Its number in the script, and its value.
    ending: (u8, u64),
}

fn flags<const N: usize>(bits: [bool; N]) -> u8 {
    bits.iter().rev().fold(0, |flags, &bit| flags << 1 | u8::from(bit))
}

impl Batch {
    pub(super) fn is_full(&self) -> bool {
        self.operations.len() >= MOST_STEPS
            || self.subjects.len() >= MOST_SUBJECTS
            || self.bytes >= MOST_BYTES
    }

    pub(super) fn clear(&mut self) {
        self.operations.clear();
        self.subjects.clear();
        self.subject_numbers.clear();
        self.bodies.clear();
        self.steps.clear();
        self.bytes = 0;
    }

    pub(super) fn add(&mut self, operation: Operation, context: Context<'_>) {
        self.scratch.clear();
        let subjects = write_operation(&mut self.scratch, &operation, context);
        let next = self.bodies.len() as u16 + 2;
        let body = *self.bodies.entry_ref(&self.scratch[..]).or_insert(next);
        self.bytes += self.scratch.len();
        self.steps.extend(body.to_le_bytes());
        if subjects.is_empty() {
            self.steps.extend([0; 4]);
        }
        for (subject, may_overflow) in subjects {
            let numbers =
                [self.number(subject), if may_overflow { self.number(overflow_of(subject)) } else { 0 }];
            self.steps.extend(numbers.map(u16::to_le_bytes).as_flattened());
        }
        self.operations.push(operation);
    }

    fn number(&mut self, subject: Subject) -> u16 {
        *self.subject_numbers.entry(subject).or_insert_with(|| {
            self.subjects.push(subject);
            self.subjects.len() as u16
        })
    }

    /// One try. A late batch leaves out what nobody waits for any more, unless it has run already.
    pub(super) async fn send(
        &self,
        link: &Link,
        names: &Names,
        lane: &str,
        number: u64,
        is_late: bool,
    ) -> RedisResult<Vec<Vec<u8>>> {
        let command = |has_source| self.command(names, lane, number, is_late, has_source);
        match link.send(names, &command(false)).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                link.send(names, &command(true)).await
            }
            replies => replies,
        }
    }

    fn command(&self, names: &Names, lane: &str, number: u64, is_late: bool, has_source: bool) -> Cmd {
        let arguments = 16 + self.subjects.len() + self.bodies.len();
        let mut command = Cmd::with_capacity(arguments, 1024 + 56 * self.subjects.len() + self.bytes);
        command.arg(if has_source { ["EVAL", SOURCE] } else { ["EVALSHA", SCRIPT.get_hash()] }.as_slice());
        command.arg(1 + TABLES.len() + self.subjects.len()).arg(lane);
        TABLES.iter().for_each(|table| _ = command.arg(names.key(table)));
        self.subjects.iter().for_each(|&subject| _ = command.arg(&names.subject(subject)[..]));
        command.arg([&(number as f64).to_le_bytes()[..], &[is_late.into()], &self.steps].concat());
        let mut bodies: Vec<_> = self.bodies.iter().collect();
        bodies.sort_unstable_by_key(|(_, place)| **place);
        bodies.into_iter().for_each(|(body, _)| _ = command.arg(&body[..]));
        command
    }
}

fn write_operation(out: &mut Vec<u8>, operation: &Operation, context: Context<'_>) -> Subjects {
    let entry = |entry| ledger::member(entry, context.secret);
    let (charges, times, mut head) = match operation {
        Operation::Command(command) => {
            out.extend(&command.body);
            return command.subject.map(|subject| (subject, false)).into_iter().collect();
        }
        Operation::Finish(binding, completion, now) => {
            let (entry, removes) = match &completion.ledger {
                None => (Vec::new(), false),
                Some(LedgerChange::Write(written)) => (entry(written), false),
                Some(LedgerChange::Remove(removed)) => (entry(removed), true),
            };
            let head = Head {
                operation: FINISH,
                time: context.injected.and(Some(*now)),
                flags: u8::from(removes) << 4,
                lease: Lease { id: completion.lease, ..Lease::default() },
                entry: &entry,
                ..Head::default()
            };
            let lines = completion.endings.iter().filter_map(|(charge, ending)| {
                let (limit, ending) = (binding.limit(charge.meter)?, ending_of(*ending));
                Some(Line { limit, meter: charge.meter, terms: &charge.terms, mark: charge.mark, ending })
            });
            return write_body(out, &head, lines.collect(), &[*now]);
        }
        Operation::Force(charges) => (
            charges,
            &[][..],
            Head { operation: FORCE, time: context.injected, at: charges.now, ..Head::default() },
        ),
        Operation::Decide(question @ Question { charges, mode, times, .. }) => {
            let flags =
                flags([mode.charges_admitted, mode.counts_refusal, mode.is_refused, is_plain(question)]);
            let time = context.injected.and(Some(charges.now));
            (charges, &times[..], Head { operation: DECIDE, time, flags, ..Head::default() })
        }
    };
    let lines = charges.limits().map(|(limit, charge)| Line {
        limit,
        meter: charge.meter,
        terms: &charge.terms,
        mark: 0,
        ending: (0, 0),
    });
    let lines: SmallVec<_, _> = lines.collect();
    // Without its lease, the body of most requests is the same.
    if lines.iter().any(|line: &Line<'_>| line.limit.rule.takes_lease()) {
        head.lease = charges.lease;
    }
    head.most_subjects = charges.binding.policy.store.max_subjects.div_ceil(context.partitions);
    let entry = charges.entry.as_deref().map_or_default(entry);
    let times: SmallVec<_, 2> = [charges.now].iter().chain(times).copied().collect();
    write_body(out, &Head { entry: &entry, ..head }, lines, &times)
}

fn ending_of(ending: Ending) -> (u8, u64) {
    match ending {
        Ending::Refund => (1, 0),
        Ending::Settle(used) => (2, used.min(LARGEST_EXACT)),
        Ending::Renew(until) => (3, until.micros()),
        Ending::Cancel => (4, 0),
    }
}

/// Whether the script may try its short way: see `admit_plainly` there.
fn is_plain(Question { charges, mode, .. }: &Question) -> bool {
    let Some(first) = charges.list.first().filter(|_| charges.entry.is_none()) else { return false };
    mode.charges_admitted
        && !mode.is_refused
        && charges.limits().all(|(limit, charge)| {
            let terms = &charge.terms;
            matches!(limit.rule, Rule::Fixed(_)) && terms.subject == first.terms.subject && terms.cost > 0
        })
}

/// The start of every body.
pub(super) fn start_body(out: &mut Vec<u8>, operation: u8, time: Option<Timestamp>) {
    out.push(operation);
    [time.map_or(0, |time| time.micros().max(1))].pack(out);
}

/// A body that does nothing. Its answer shows that all before it is done.
pub(super) fn barrier() -> Vec<u8> {
    ledger_entry(&[])
}

pub(super) fn ledger_entry(entry: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    write_body(&mut body, &Head { operation: FINISH, entry, ..Head::default() }, SmallVec::new(), &[]);
    body
}

pub(super) fn edit(limit: &Limit, meter: MeterId, edit: Edit, now: Timestamp, is_injected: bool) -> Vec<u8> {
    let (ending, holder) = match edit {
        Edit::Reset => (5, 0),
        Edit::FreeSlot(holder) => (6, holder),
    };
    let lease = Lease { id: holder, ..Lease::default() };
    let head = Head { operation: FINISH, time: is_injected.then_some(now), lease, ..Head::default() };
    let (mut body, terms) = (Vec::new(), Terms { is_verified: true, ..Terms::default() });
    let line = Line { limit, meter, terms: &terms, mark: 0, ending: (ending, 0) };
    write_body(&mut body, &head, [line].into_iter().collect(), &[now]);
    body
}

fn write_body(
    out: &mut Vec<u8>,
    head: &Head<'_>,
    lines: SmallVec<Line<'_>, 4>,
    times: &[Timestamp],
) -> Subjects {
    let mut subjects = Subjects::new();
    let ordinals = lines.iter().map(|Line { terms, .. }| {
        subjects.iter().position(|(own, _)| *own == terms.subject).unwrap_or_else(|| {
            subjects.push((terms.subject, !terms.is_verified && head.operation != FINISH));
            subjects.len() - 1
        })
    });
    let ordinals: SmallVec<usize, 4> = ordinals.collect();
    start_body(out, head.operation, head.time);
    out.push(head.flags);
    out.extend(head.lease.id.to_le_bytes());
    [head.lease.expires_at.micros(), head.most_subjects, head.at.micros()].pack(out);
    out.extend([subjects.len() as u16, lines.len() as u16].map(u16::to_le_bytes).as_flattened());
    pack_part(out, |out| out.extend(head.entry));
    for (line, ordinal) in lines.iter().zip(ordinals) {
        out.extend((ordinal as u16).to_le_bytes());
        write_line(out, line, times);
    }
    subjects
}

fn write_line(
    out: &mut Vec<u8>,
    &Line { limit, meter, terms, mark, ending }: &Line<'_>,
    times: &[Timestamp],
) {
    let is_money = matches!(limit.rule, Rule::Spend(_));
    out.extend(meter.to_le_bytes());
    out.push(Counter::kind_for(&limit.rule));
    out.push(flags([terms.is_verified, limit.is_shadow, limit.counts_refused, terms.is_shared, is_money]));
    let (first, longest) = match &limit.rule {
        Rule::Slots { idle, .. } => (*idle, Span::ZERO),
        Rule::Attempts(rule) => (rule.first, rule.max),
        _ => (Span::ZERO, Span::ZERO),
    };
    let window = limit.rule.window().map_or(Span::ZERO, |window| window.length().unwrap_or(LONGEST_MONTH));
    // The largest number would be packed as infinity, which only an amount or a time may be.
    let cost = terms.cost.min(LARGEST_EXACT);
    [terms.amount, terms.capacity, cost, window.micros(), first.micros(), longest.micros(), mark].pack(out);
    out.push(ending.0);
    [ending.1].pack(out);
    match &terms.party {
        Some(party) => {
            out.push(8 + party.name.len() as u8);
            out.extend(party.id.to_le_bytes());
            out.extend(party.name.as_bytes());
        }
        None => out.push(0),
    }
    match &limit.rule {
        Rule::Fixed(schedule) | Rule::Tokens(schedule) | Rule::Spend(schedule)
            if !matches!(schedule.window(), pegel_core::Window::Every(_)) =>
        {
            out.push(times.len() as u8);
            for period in times.iter().map(|&time| schedule.period(time, terms.billing_day)) {
                [period.start.micros(), period.end.micros()].pack(out);
            }
        }
        _ => out.push(0),
    }
}

/// What the script says about one step.
pub(super) enum Reply<'a> {
    Skipped,
    /// With the subject's new bytes, if the short way gave them.
    Ruled(Ruling, Option<&'a [u8]>),
    /// It needs the calendar periods around this time.
    Missing(Timestamp),
    Done(bool),
}

pub(super) fn read_reply<'a>(
    bytes: &mut Unpacker<'a>,
    charges: Option<&Charges>,
    now: Timestamp,
) -> Option<Reply<'a>> {
    Some(match bytes.array()? {
        [0] => Reply::Skipped,
        [1] => {
            let charges = charges?;
            let stored = bytes.0.split_off(..FIXED_CELL * charges.list.len())?;
            let mut cells = Unpacker(stored);
            let outcomes = charges.limits().map(|(limit, charge)| {
                let terms = Terms { cost: 0, party: None, ..charge.terms };
                let standing = read_cell(&mut cells)?.counter.look(&limit.rule, &terms, now);
                Some(Outcome { standing, is_charged: true, ..Outcome::default() })
            });
            Reply::Ruled(
                Ruling { now, outcomes: outcomes.collect::<Option<_>>()?, admits: true },
                Some(stored),
            )
        }
        [2] => {
            let admits = bytes.array()? == [1];
            let outcomes = charges?.list.iter().map(|_| read_outcome(bytes)).collect::<Option<_>>()?;
            Reply::Ruled(Ruling { now, outcomes, admits }, None)
        }
        [3] => Reply::Missing(Timestamp::from_micros(bytes.numbers::<1>()?[0])),
        [answer] => Reply::Done(answer == YES),
    })
}

fn read_outcome(bytes: &mut Unpacker<'_>) -> Option<Outcome> {
    let ([flags], [used, held, resets_at, ready_at, mark]) = (bytes.array()?, bytes.numbers()?);
    let [resets_at, ready_at] = [resets_at, ready_at].map(Timestamp::from_micros);
    let [is_over, starts_lockout, is_shared, is_charged] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
    let standing = Standing { used, held, resets_at, ready_at, mark };
    Some(Outcome { standing, is_over, starts_lockout, is_shared, is_charged })
}

/// One counter in a subject's key.
pub(super) struct Cell {
    pub(super) meter: MeterId,
    pub(super) expires_s: u32,
    pub(super) counter: Counter,
}

pub(super) fn read_cell(bytes: &mut Unpacker<'_>) -> Option<Cell> {
    let ([kind], meter, expires_s) = (bytes.array()?, bytes.array()?, bytes.array()?);
    let counter = Counter::unpack(kind, bytes)?;
    Some(Cell { meter: MeterId::from_le_bytes(meter), expires_s: u32::from_le_bytes(expires_s), counter })
}
