//! Seeded runs of overlapping requests, cancellations, reloads, crashes and clock steps, checked against the
//! limiter's promises.
//!
//! `PEGEL_SEEDS=100..5000` picks other seeds. A failure names its seed, which repeats the same steps.

use std::collections::HashMap;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use pegel_limiter::{Admission, Money, Settlement, Span, Ticket, Timestamp};

use crate::rig::{Place, Rig};

const USERS: [&str; 3] = ["a", "b", "c"];
const SECOND: u64 = 1_000_000;
const MINUTE: Span = Span::from_seconds(60);
const STEPS: usize = 300;

#[derive(Clone, Copy)]
struct Amounts {
    minute: usize,
    sliding: usize,
    places: usize,
    budget: u64,
}

impl Amounts {
    fn draw(random: &mut Rng) -> Self {
        Self {
            minute: random.usize(2..12),
            sliding: random.usize(4..20),
            places: random.usize(1..5),
            budget: random.u64(500..4_000),
        }
    }

    fn policy(self) -> String {
        format!(
            "[limits]
            minute = {{ requests = {}, window = '1m' }}
            sliding = {{ requests = {}, window = '30s', sliding = true, per = 'household' }}
            places = {{ concurrent = {} }}
            budget = {{ spend = '{} EUR', window = 'month' }}",
            self.minute,
            self.sliding,
            self.places,
            Money(self.budget)
        )
    }
}

struct Running {
    user: &'static str,
    hold: u64,
    ticket: Ticket,
}

/// An admitted request: its user, the minute that it counted in, and the true time, which never steps back.
type Admitted = (&'static str, Timestamp, u64);

/// The ticket of an admitted request, and the end of the minute that it counted in.
fn admitted(Admission { decision, ticket }: Admission<'_>) -> Option<(Ticket, Timestamp)> {
    decision.is_admitted().then(|| (ticket, decision.checks[0].standing.resets_at))
}

pub struct World {
    rig: Rig,
    random: Rng,
    amounts: Amounts,
    elapsed: u64,
    /// The latest time that the clock has shown.
    latest: Timestamp,
    running: Vec<Running>,
    admitted: Vec<Admitted>,
    /// How many of them a crash may not forget.
    durable: usize,
    /// The least and most that each user's ended requests may have cost. They differ only after a crash.
    cost: HashMap<&'static str, (u64, u64)>,
    /// What settlements since the last write gave back, and a crash may therefore take again.
    unwritten: HashMap<&'static str, u64>,
}

impl World {
    /// `can_crash` needs a SQLite file.
    pub async fn run(place: Place, seed: u64, can_crash: bool) -> usize {
        let mut random = Rng::with_seed(seed);
        let amounts = Amounts::draw(&mut random);
        let rig = Rig::new(place, &amounts.policy()).await;
        let (running, admitted, cost, unwritten) = Default::default();
        let mut world = Self {
            latest: rig.time.now(),
            rig,
            random,
            amounts,
            elapsed: 0,
            running,
            admitted,
            durable: 0,
            cost,
            unwritten,
        };
        println!("seed {seed}");
        for _ in 0..STEPS {
            match world.random.u8(..100) {
                0..30 => world.request().await,
                30..65 => world.end_one(),
                65..85 => world.move_clock(),
                85..90 => world.cancel(),
                90..94 => world.reload().await,
                94..98 => world.audit().await,
                _ if can_crash => world.crash().await,
                _ => {}
            }
        }
        while !world.running.is_empty() {
            world.end_one();
        }
        world.audit().await;
        world.admitted.len()
    }

    fn draw(&mut self) -> (&'static str, u64) {
        (USERS[self.random.usize(..USERS.len())], self.random.u64(1..100))
    }

    async fn request(&mut self) {
        let wanted: Vec<_> = (0..self.random.usize(1..5)).map(|_| self.draw()).collect();
        let calls = wanted
            .iter()
            .map(|&(user, hold)| self.rig.admit(user, move |request| request.spend = Money(hold)));
        let answers = join_all(calls).await.into_iter();
        let tickets: Vec<_> = answers.map(admitted).collect();
        for ((user, hold), ticket) in wanted.into_iter().zip(tickets) {
            if let Some((ticket, minute_end)) = ticket {
                self.note_admitted(Running { user, hold, ticket }, minute_end);
            }
        }
    }

    /// The caller leaves before the store's reply arrives.
    fn cancel(&mut self) {
        let (user, hold) = self.draw();
        let answer = self.rig.admit(user, |request| request.spend = Money(hold)).now_or_never();
        match answer.and_then(admitted) {
            Some((ticket, minute_end)) => self.note_admitted(Running { user, hold, ticket }, minute_end),
            None => *self.unwritten.entry(user).or_default() += hold,
        }
    }

    fn note_admitted(&mut self, request: Running, current: Timestamp) {
        let (user, Amounts { minute, sliding, places, budget }) = (request.user, self.amounts);
        self.running.push(request);
        let minutes = self.admitted.iter().filter(|one| one.0 == user).map(|one| one.1);
        let earliest = minutes.fold(self.rig.time.now(), Timestamp::max);
        assert!((earliest..=self.latest + MINUTE).contains(&current), "counted in the wrong minute");
        self.admitted.push((user, current, self.elapsed));
        let count = |is_counted: &dyn Fn(&Admitted) -> bool| {
            self.admitted.iter().filter(|one| is_counted(one)).count()
        };
        assert!(count(&|one| (one.0, one.1) == (user, current)) <= minute, "over the fixed limit");
        assert!(count(&|one| one.2 + 30 * SECOND > self.elapsed) <= sliding, "over the sliding limit");
        let (running, held) = self.held_by(user);
        assert!(running <= places as u64, "over the concurrency limit");
        assert!(self.cost.get(user).map_or(0, |cost| cost.0) + held <= budget, "over the budget");
    }

    fn held_by(&self, user: &str) -> (u64, u64) {
        let own = self.running.iter().filter(|one| one.user == user);
        own.fold((0, 0), |(count, held), one| (count + 1, held + one.hold))
    }

    fn end_one(&mut self) {
        if self.running.is_empty() {
            return;
        }
        let Running { user, hold, mut ticket } =
            self.running.swap_remove(self.random.usize(..self.running.len()));
        if self.random.bool() {
            ticket = ticket.split_holds();
        }
        let spend = if self.random.u8(..4) == 0 { hold } else { self.random.u64(..hold) };
        if spend < hold {
            ticket.settle(Settlement { spend: Money(spend), ..Settlement::nothing() });
        }
        self.charge(user, spend, spend);
        *self.unwritten.entry(user).or_default() += hold - spend;
    }

    fn charge(&mut self, user: &'static str, least: u64, most: u64) {
        let cost = self.cost.entry(user).or_default();
        *cost = (cost.0 + least, cost.1 + most);
    }

    fn move_clock(&mut self) {
        let (now, step) = (self.rig.time.now(), self.random.u64(..12 * SECOND));
        if self.random.u8(..8) == 0 {
            self.rig.time.set((now - Span::from_micros(4 * step)).max(self.latest - MINUTE));
        } else {
            self.elapsed += step;
            self.rig.time.set(now + Span::from_micros(step));
            self.latest = self.latest.max(self.rig.time.now());
        }
    }

    async fn reload(&mut self) {
        self.amounts = Amounts::draw(&mut self.random);
        self.rig.reload(&self.amounts.policy()).await.unwrap();
    }

    async fn crash(&mut self) {
        self.rig = self.rig.crashed(&self.amounts.policy()).await;
        self.admitted.truncate(self.durable);
        for Running { user, hold, .. } in std::mem::take(&mut self.running) {
            self.charge(user, hold, hold);
        }
        for (user, given_back) in std::mem::take(&mut self.unwritten) {
            self.charge(user, 0, given_back);
        }
        self.audit().await;
    }

    async fn audit(&mut self) {
        self.rig.limiter.close().await.unwrap();
        self.durable = self.admitted.len();
        self.unwritten.clear();
        let ledger = self.rig.ledger().await;
        for user in USERS {
            let ((running, held), (least, most)) =
                (self.held_by(user), self.cost.get(user).copied().unwrap_or_default());
            let (spend, recorded_held) = self.rig.used(user, "budget").await;
            assert_eq!(
                (self.rig.used(user, "places").await.0, recorded_held),
                (running, held),
                "a lease leaked"
            );
            assert!((least + held..=most + held).contains(&spend), "spend was lost, or settled twice");
            let in_ledger: u64 =
                ledger.iter().filter(|entry| entry.user == user).map(|entry| entry.amount.0).sum();
            assert_eq!(in_ledger, spend, "the ledger differs from the spend");
        }
    }
}

pub fn seeds() -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("PEGEL_SEEDS") else { return 0..12 };
    let (first, end) = text.split_once("..").expect("PEGEL_SEEDS is a range such as 0..5000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn the_promises_hold_in_memory() {
    for seed in seeds() {
        assert!(
            World::run(Place::memory(), seed, false).await > 5,
            "too little was admitted to show anything"
        );
    }
}

#[tokio::test]
async fn the_promises_hold_on_sqlite_through_crashes() {
    for seed in seeds() {
        assert!(World::run(Place::file(), seed, true).await > 0, "too little was admitted to show anything");
    }
}
